"""The model directory, which holds everything needed to turn audio into results."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from subtools.errors import UserError
from subtools.features.frontend import FrontEnd
from subtools.files import check_format, digest, read_json, write_json
from subtools.nn.config import XvectorConfig
from subtools.options import Options

FORMAT = 1
DESCRIPTION, WEIGHTS, GRAPH = "model.json", "weights.safetensors", "network.onnx"


class Description(Options):
    format: int = FORMAT
    task: Literal["speaker"]
    id: str  # A hash of the weights and the front end. Embeddings carry it.
    frontend: FrontEnd
    network: XvectorConfig
    speakers: tuple[str, ...]  # In the order of the head's rows.


@dataclass(frozen=True)
class Model:
    path: Path
    description: Description

    @classmethod
    def read(cls, path: Path) -> Self:
        if not (file := path / DESCRIPTION).exists():
            hint = f"; did you mean {path / 'model'}?" if (path / "model" / DESCRIPTION).exists() else ""
            raise UserError(f"{path}: not a model directory, since it has no {DESCRIPTION}{hint}")
        values = read_json(file)
        check_format(file, values.get("format") if isinstance(values, dict) else None, FORMAT)
        return cls(path, Description.parse(values, file))

    @classmethod
    def describe(cls, path: Path, frontend: FrontEnd, network: XvectorConfig, speakers: list[str]) -> Self:
        """Complete a folder that has its weights and graph."""
        with (path / WEIGHTS).open("rb") as weights:
            identity = digest(hashlib.file_digest(weights, "sha256").hexdigest(), frontend.model_dump())
        description = Description(
            task="speaker", id=identity, frontend=frontend, network=network, speakers=tuple(speakers)
        )
        write_json(path / DESCRIPTION, description.model_dump(mode="json"))
        return cls(path, description)

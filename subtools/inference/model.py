"""The model directory, which holds everything needed to turn audio into results."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from subtools.errors import UserError
from subtools.files import check_format, digest, read_json, write_json
from subtools.options import Options

FORMAT = 1
DESCRIPTION, WEIGHTS, ONNX = "model.json", "weights.safetensors", "network.onnx"
INT8_ONNX = "network.int8.onnx"
INT8_BY_DEFAULT = ("tdnnf", "xvector", "ecapa", "resnet")  # The networks whose error rates are known not to suffer.


class Description(Options):
    """What model.json holds for every task."""

    format: int = FORMAT
    task: str
    id: str  # A hash of the weights and the front end. Results carry it.


TaskDescription = TypeVar("TaskDescription", bound=Description)


def model_folder(path: Path) -> Path:
    """An experiment's folder stands for its model."""
    return path / "model" if not (path / DESCRIPTION).exists() and (path / "model" / DESCRIPTION).exists() else path


def read_description(path: Path) -> dict[str, Any]:
    if not (file := path / DESCRIPTION).exists():
        is_kaldis = any(one.suffix in (".mdl", ".raw") for one in (path, *path.glob("final.*")))
        hint = "; `subtools model import-kaldi` makes one of Kaldi's network" * is_kaldis
        raise UserError(f"{path}: not a model directory, since it has no {DESCRIPTION}{hint}")
    values = read_json(file)
    check_format(file, values.get("format") if isinstance(values, dict) else None, FORMAT)
    return values


@dataclass(frozen=True)
class Model(ABC, Generic[TaskDescription]):
    task: ClassVar[str]
    schema: ClassVar[type[Any]]

    path: Path
    description: TaskDescription

    @classmethod
    def read(cls, path: Path, expected_id: str | None = None) -> Self:
        """A job passes the id that the model had when the job was submitted."""
        values = read_description(path := model_folder(path))
        if values.get("task") != cls.task:
            raise UserError(f"{path}: a model for the task {values.get('task')}, but this command is for {cls.task}")
        if expected_id not in (None, values.get("id")):
            raise UserError(f"{path}: the model was replaced while this job waited")
        return cls(path, cls.schema.parse(values, path / DESCRIPTION))

    @classmethod
    def _complete(cls, path: Path, frontend_id: object, **fields: object) -> Self:
        """For a folder that has its weights and graph."""
        if getattr(fields["network"], "name", None) in INT8_BY_DEFAULT:
            from subtools.inference.int8 import quantised

            (path / INT8_ONNX).write_bytes(quantised((path / ONNX).read_bytes()))
        with (path / WEIGHTS).open("rb") as weights:
            identity = digest(hashlib.file_digest(weights, "sha256").hexdigest(), frontend_id)
        description = cls.schema(task=cls.task, id=identity, **fields)
        write_json(path / DESCRIPTION, description.model_dump(mode="json"))
        return cls(path, description)

    def weights(self, needed: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """All that are stored, which must include these. The network's names begin with `network.`."""
        import safetensors.numpy

        try:
            stored = safetensors.numpy.load((self.path / WEIGHTS).read_bytes())
            return {name: stored[name] for name in needed} | stored
        except (safetensors.SafetensorError, KeyError) as error:
            raise UserError(f"{self.path / WEIGHTS}: truncated, damaged or another network's ({error})") from None

    def network_weights(self, names: Collection[str]) -> dict[str, np.ndarray]:
        """These of the network's, under the names that it has for them."""
        stored = self.weights(f"network.{name}" for name in names)
        return {name: stored[f"network.{name}"] for name in names}

    def facts(self) -> dict[str, Any]:
        """What the model is and what it expects, as JSON values."""
        return self.description.model_dump(mode="json")

    def extras(self) -> dict[str, Any]:
        """Likewise, for what the directory holds beyond the network and its front end."""
        return {}

    @abstractmethod
    def untrained_network(self) -> Any:
        """The torch module that the weights belong to."""

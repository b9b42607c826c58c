"""Reading stored embeddings, for the model that made them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from subtools.data.fanout import record_beside
from subtools.data.tables import read_table
from subtools.data.vectors import load_vectors
from subtools.errors import UserError, located, some_of
from subtools.features.speeds import without_speed
from subtools.speaker.model import SpeakerModel


def read_embeddings(model: SpeakerModel, folder: Path, ids: Sequence[str]) -> np.ndarray:
    """(ids, dim) from `folder/xvector.scp`. Those of another tool, which carry no record, get a dimension check."""
    scp = folder if folder.suffix == ".scp" else folder / "xvector.scp"
    entries = read_table(scp)
    if missing := [key for key in ids if key not in entries]:
        hint = "; for other speeds, give `embed` the same --config" if without_speed(missing[0]) != missing[0] else ""
        raise UserError(f"{scp}: no embedding for {some_of(missing)}{hint}")

    def check(archive: str) -> None:
        if (record := record_beside(archive)) and record.get("model_id") != model.description.id:
            raise UserError(f"the embedding is from another model than {model.path}; extract it again")

    with located(scp):
        return load_vectors(ids, [entries[key] for key in ids], model.description.network.embedding_dim, check)

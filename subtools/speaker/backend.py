"""The scoring back end, stored in the model directory: cosine similarity after subtracting a mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from subtools.errors import UserError
from subtools.files import staged
from subtools.speaker.model import SpeakerModel

FILE = "backend.safetensors"


@dataclass(frozen=True)
class Backend:
    mean: np.ndarray

    @classmethod
    def fit(cls, embeddings: np.ndarray) -> Self:
        return cls(embeddings.mean(axis=0, dtype=float).astype(np.float32))

    @classmethod
    def load(cls, model: SpeakerModel) -> Self:
        try:
            mean = safetensors.numpy.load((model.path / FILE).read_bytes())["mean"]
            return cls(mean.reshape(model.description.network.embedding_dim))
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise UserError(f"{model.path / FILE}: damaged; make it again with `subtools speaker backend`") from None

    def save(self, model: SpeakerModel) -> None:
        with staged(model.path / FILE) as partial:
            partial.write_bytes(safetensors.numpy.save({"mean": self.mean}))

    def transform(self, embeddings: np.ndarray) -> np.ndarray:
        """Rows whose dot products are the scores."""
        centred = embeddings - self.mean
        return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)

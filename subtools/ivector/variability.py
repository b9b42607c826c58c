"""The total-variability model (final.ie): how an i-vector moves the mean of each Gaussian."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from subtools.data.objects import Packed, encode_object, open_object
from subtools.errors import UserError

AT_ONCE = 16  # Gaussians; their (dim, dim) matrices then stay in the cache.


@dataclass(frozen=True, eq=False)
class Variability:
    """Given an i-vector w, Gaussian g has the mean `loadings[g] @ w`.

    There is no separate mean: w has unit covariance around (prior_offset, 0, 0, ...).
    """

    weights: np.ndarray  # (Gaussians,)
    loadings: np.ndarray  # (Gaussians, frame dim, i-vector dim)
    precisions: np.ndarray  # (Gaussians, frame dim, frame dim)
    prior_offset: float

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_object(path) as reader:
            reader.expect("<IvectorExtractor>", "<w>")
            if reader.matrix().size:
                raise UserError("it was made with --use-weights=true, which rules out online estimation")
            reader.expect("<w_vec>")
            weights = reader.vector()
            reader.expect("<M>")
            loadings = [reader.matrix() for _ in range(reader.integer())]
            reader.expect("<SigmaInv>")
            precisions = [reader.symmetric() for _ in loadings]
            reader.expect("<IvectorOffset>")
            prior_offset = reader.real()
            reader.expect("</IvectorExtractor>")
            shapes = {(*loading.shape, len(precision)) for loading, precision in zip(loadings, precisions)}
            if len(shapes) != 1 or not loadings[0].size or len(loadings[0]) != len(precisions[0]):
                raise UserError("its matrices differ in size, or are empty")
        return cls(weights.astype(float), np.array(loadings, float), np.array(precisions, float), prior_offset)

    def encode(self) -> bytes:
        return encode_object(
            "<IvectorExtractor>", "<w>", np.zeros((0, 0)), "<w_vec>", self.weights,
            "<M>", len(self.loadings), *self.loadings, "<SigmaInv>", *self.precisions.view(Packed),
            "<IvectorOffset>", self.prior_offset, "</IvectorExtractor>",
        )  # fmt: skip

    @property
    def dim(self) -> int:
        return self.loadings.shape[2]

    def terms(self, dtype: type[np.floating]) -> tuple[np.ndarray, np.ndarray]:
        """What a frame x of Gaussian g adds to the equations of its i-vector, `quadratic @ w = linear`.

        It adds `x @ first[g]` to the linear term, and `second[g]`, which is packed, to the quadratic one.
        """
        first = np.empty(self.loadings.shape, dtype)
        second = np.empty((len(first), self.dim * (self.dim + 1) // 2), dtype)
        for start in range(0, len(first), AT_ONCE):
            part = slice(start, start + AT_ONCE)
            first[part] = self.precisions[part] @ self.loadings[part]
            second[part] = pack(self.loadings[part].astype(dtype).mT @ first[part])
        return first, second


def pack(matrices: np.ndarray) -> np.ndarray:
    """The lower triangles of (count, dim, dim) symmetric matrices."""
    return matrices.reshape(len(matrices), -1).take(np.flatnonzero(np.tri(matrices.shape[1])), axis=1)


def unpack(triangles: np.ndarray, dim: int) -> np.ndarray:
    places = np.zeros((dim, dim), np.uint32)
    places[np.tril_indices(dim)] = np.arange(dim * (dim + 1) // 2)
    return triangles.take(np.maximum(places, places.T), axis=1)

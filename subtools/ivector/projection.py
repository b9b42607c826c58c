"""Splicing each frame to its neighbours, and the matrix that projects the result (final.mat)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided


def splice(frames: np.ndarray, width: int) -> np.ndarray:
    """A view of (..., time, dim) frames as (..., time - width + 1, width * dim)."""
    frames = np.ascontiguousarray(frames)
    *outer, time, dim = frames.shape
    return as_strided(frames, (*outer, time - width + 1, width * dim), frames.strides, writeable=False)


@dataclass(frozen=True, eq=False)
class Projection:
    matrix: np.ndarray  # (projected dim, spliced dim + 1): the last column is an offset.

    def __call__(self, spliced: np.ndarray) -> np.ndarray:
        projected = np.ascontiguousarray(spliced) @ self._linear
        projected += self.matrix[:, -1]
        return projected

    @cached_property
    def _linear(self) -> np.ndarray:
        return np.ascontiguousarray(self.matrix[:, :-1].T)

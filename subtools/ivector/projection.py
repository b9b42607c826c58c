"""Splicing each frame to its neighbours, and the matrix that projects the result (final.mat)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided


def splice(frames: np.ndarray, width: int) -> np.ndarray:
    """A view of (time, dim) frames as (time - width + 1, width * dim)."""
    frames = np.ascontiguousarray(frames)
    return as_strided(frames, (len(frames) - width + 1, width * frames.shape[1]), frames.strides, writeable=False)


@dataclass(frozen=True, eq=False)
class Projection:
    matrix: np.ndarray  # (outputs, inputs + 1): the last column is an offset.

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Of spliced frames, or of plain ones with their context."""
        return self._compiled(frames)

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray], np.ndarray]:
        from subtools.ivector.affine import Affine

        return Affine(self.matrix)

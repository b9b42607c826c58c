"""The universal background model: a mixture of diagonal Gaussians (final.dubm)."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from subtools.data.objects import encode_object, open_object
from subtools.errors import UserError
from subtools.ivector.projection import Projection


@dataclass(frozen=True, eq=False)
class Ubm:
    """In Kaldi's own terms and in single precision, so that reading and writing change nothing."""

    weights: np.ndarray  # (Gaussians,)
    means_invvars: np.ndarray  # (Gaussians, dim): each mean divided by its variance.
    inv_vars: np.ndarray

    @classmethod
    def from_moments(cls, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Self:
        return cls(*(array.astype(np.float32) for array in (weights, means / variances, 1 / variances)))

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_object(path) as reader:
            reader.expect("<DiagGMM>", "<GCONSTS>")
            reader.vector()
            reader.expect("<WEIGHTS>")
            weights = reader.vector()
            reader.expect("<MEANS_INVVARS>")
            means_invvars = reader.matrix()
            reader.expect("<INV_VARS>")
            inv_vars = reader.matrix()
            reader.expect("</DiagGMM>")
            if means_invvars.shape != inv_vars.shape or len(weights) != len(inv_vars) or not inv_vars.size:
                raise UserError("the weights, means and variances differ in size, or are empty")
            if weights.min() < 0 or inv_vars.min() <= 0:
                raise UserError("a weight or a variance is negative")
        return cls(*(array.astype(np.float32) for array in (weights, means_invvars, inv_vars)))

    def encode(self) -> bytes:
        return encode_object(
            "<DiagGMM>", "<GCONSTS>", self._scores.matrix[:, 0], "<WEIGHTS>", self.weights,
            "<MEANS_INVVARS>", self.means_invvars, "<INV_VARS>", self.inv_vars, "</DiagGMM>",
        )  # fmt: skip

    def log_likelihoods(self, frame_powers: np.ndarray) -> np.ndarray:
        """(time, Gaussians), with the weights, from the `powers` of the frames."""
        return self._scores(frame_powers)

    @cached_property
    def _scores(self) -> Projection:
        linear, inv_vars = self.means_invvars.astype(float), self.inv_vars.astype(float)
        at_zero = (np.log(inv_vars / (2 * np.pi)) - linear**2 / inv_vars).sum(axis=1) / 2
        constants = np.log(self.weights.clip(1e-37)) + at_zero
        return Projection(np.column_stack([constants, linear, -inv_vars / 2, np.zeros(len(linear))]).astype(np.float32))


def powers(frames: np.ndarray) -> np.ndarray:
    """(time, 1 + 2 dim): one, the frame, and its square. Log-likelihoods and statistics are linear in these."""
    return np.concatenate([np.ones((len(frames), 1), frames.dtype), frames, frames * frames], axis=1)

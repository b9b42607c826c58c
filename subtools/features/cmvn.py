"""Cepstral mean and variance normalisation, from stored statistics or over a sliding window."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from subtools.data.rows import BLOCK, Rows, blocks
from subtools.errors import UserError
from subtools.options import Options


def _split(dims: object) -> object:
    return [word for word in dims.split(":") if word] if isinstance(dims, str) else dims


Dims = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_split)]  # Kaldi writes them as 13:14:15.


class CmvnOptions(Options):
    """Those of Kaldi's apply-cmvn."""

    norm_means: bool = True
    norm_vars: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.norm_vars and not self.norm_means:
            raise ValueError("variances cannot be normalised without the means")
        return self


class SlidingCmvn(Options):
    """Those of Kaldi's apply-cmvn-sliding. Sizes are in frames."""

    type: Literal["sliding"] = "sliding"
    cmn_window: int = Field(600, gt=0)
    min_cmn_window: int = Field(100, gt=0)
    center: bool = False
    norm_vars: bool = False

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.blocks(features)))

    def blocks(self, features: Rows) -> Iterator[np.ndarray]:
        """The normalised frames, a block at a time."""
        from subtools.features import running_means

        for first in range(0, len(features), BLOCK):
            times = np.arange(first, min(first + BLOCK, len(features)))
            starts, stops = self._windows(times, len(features))
            context = np.require(features[(origin := starts[0]) : stops[-1]], np.float32, ["C", "W"])
            yield running_means.sliding(context, times - origin, starts - origin, stops - origin, self.norm_vars)

    def _windows(self, times: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each frame's window, moved inwards where it would cross an end of the utterance."""
        starts = (times - (self.cmn_window // 2 if self.center else self.cmn_window)).clip(0)
        stops = starts + self.cmn_window if self.center else (times + 1).clip(self.min_cmn_window)
        return (starts - (stops - count).clip(0)).clip(0), stops.clip(max=count)


def statistics(features: Rows) -> np.ndarray:
    """Kaldi's (2, dim + 1) matrix: the sums and then the count, above the sums of squares. They add up."""
    stats = np.zeros((2, features[:1].shape[1] + 1))
    for block in blocks(features):
        block = block.astype(float)
        stats[0, :-1] += np.einsum("td->d", block)
        stats[1, :-1] += np.einsum("td,td->d", block, block)
    stats[0, -1] = len(features)
    return stats


def check_statistics(stats: np.ndarray, dim: int) -> None:
    if stats.shape != (2, dim + 1):
        raise UserError(f"features of dimension {dim} need CMVN statistics of shape (2, {dim + 1}), not {stats.shape}")
    if stats[0, -1] < 1:
        raise UserError(f"the CMVN statistics count only {stats[0, -1]:g} frames")


def normalise(features: np.ndarray, stats: np.ndarray, options: CmvnOptions) -> np.ndarray:
    check_statistics(stats, features.shape[1])
    mean, square = stats[:, :-1] / stats[0, -1]
    if options.norm_means:
        features = features - mean.astype(np.float32)
    if options.norm_vars:
        features *= ((square - mean**2).clip(1e-20) ** -0.5).astype(np.float32)
    return features

"""Online i-vectors: every few frames, an estimate from all that has been heard of the speaker so far."""

from typing import NamedTuple

import numpy as np

from subtools.errors import UserError
from subtools.features.online_cmvn import OnlineCmvn
from subtools.ivector.extractor import Extractor
from subtools.ivector.options import ExtractOptions
from subtools.ivector.posteriors import select
from subtools.ivector.solver import estimate
from subtools.ivector.ubm import powers

BLOCK = 1000  # Frames worked on at a time, which bounds the memory.


class History(NamedTuple):
    """What a speaker's earlier utterances leave to the next: Kaldi's adaptation state, without the prior."""

    cmvn_stats: np.ndarray
    quadratic: np.ndarray
    linear: np.ndarray
    scaled_count: float


class OnlineIvectors:
    """One utterance's stream. Row i is the estimate at frame i * period, and waits for that frame's right context."""

    def __init__(self, extractor: Extractor, options: ExtractOptions, history: History | None = None) -> None:
        self._extractor, self._options = extractor, options
        dim = extractor.dim
        if history and (len(history.linear), history.cmvn_stats.shape) != (dim, extractor.global_stats.shape):
            raise UserError("the speaker's history comes from another i-vector extractor")
        self._cmvn = OnlineCmvn(extractor.global_stats, extractor.cmvn, history.cmvn_stats if history else None)
        self._quadratic = history.quadratic.copy() if history else np.zeros(dim * (dim + 1) // 2, np.float32)
        self._linear = history.linear.copy() if history else np.zeros(dim)
        self._count = history.scaled_count if history else 0.0
        self._ivector = np.zeros(dim)
        self._started = False
        # What waits for its period to be complete: the normalised frames and, if the statistics need them, the raw.
        self._frames = np.zeros((1 if extractor.normalised_stats else 2, 0, extractor.feature_dim), np.float32)
        # Row 0 has only frame 0, so weightless frames fill its period.
        self._weights = np.zeros(options.ivector_period - 1, np.float32)

    def accept(self, frames: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The rows that the next raw (time, dim) frames complete. Any split of the input gives the same output.

        `weights` says how much each frame counts, such as 0 for silence.
        """
        if frames.shape[1] != (dim := self._extractor.feature_dim):
            raise UserError(f"the features have dimension {frames.shape[1]}, but the i-vector extractor takes {dim}")
        weights = np.ones(len(frames), np.float32) if weights is None else weights
        self._weights = np.concatenate([self._weights, weights], dtype=np.float32)
        rows = [np.zeros((0, self._extractor.dim), np.float32)]
        for first in range(0, len(frames), BLOCK):
            block = frames[first : first + BLOCK]
            new = np.array([self._cmvn.accept(block), block][: len(self._frames)], np.float32)
            if not self._started:
                self._started = True
                self._frames = new[:, :1].repeat(self._extractor.left_context + self._options.ivector_period - 1, 1)
            rows.append(self._advance(new))
        return np.concatenate(rows)

    def finish(self) -> np.ndarray:
        """The rows that were waiting for context, for which the last frame is repeated."""
        return self._advance(self._frames[:, -1:].repeat(self._extractor.right_context, 1))

    @property
    def history(self) -> History:
        """To start the speaker's next utterance from, after `finish`. It is scaled down, so that new speech counts."""
        most, stats = self._options.max_remembered_frames, self._cmvn.speaker_stats
        if stats[0, -1] > most:
            stats *= most / stats[0, -1]
        most *= self._options.posterior_scale
        scale = most / self._count if self._count > most else 1.0
        return History(stats, self._quadratic * scale, self._linear * scale, self._count * scale)

    def _advance(self, new: np.ndarray) -> np.ndarray:
        extractor, options, period = self._extractor, self._options, self._options.ivector_period
        context = extractor.left_context + extractor.right_context
        self._frames = frames = np.concatenate([self._frames, new], axis=1)
        rows = np.empty((max(frames.shape[1] - context, 0) // period, extractor.dim), np.float32)
        if not (used := len(rows) * period):
            return rows
        self._frames, weights, self._weights = frames[:, used:], self._weights[:used], self._weights[used:]

        projected = [extractor.projection(kind[: used + context]) for kind in frames]
        scores = extractor.ubm.log_likelihoods(powers(projected[0]))
        gaussians, shares, log_likelihood = select(scores, options.num_gselect, options.min_post, weights)
        self._count = estimate(
            projected[-1], gaussians, shares * options.posterior_scale, float(options.max_count), *extractor.tables,
            self._quadratic, self._linear, self._count, self._ivector, rows,
        )  # fmt: skip
        if not np.isfinite(log_likelihood + rows.sum()):
            raise UserError("the i-vectors are not finite: the features or the extractor hold impossible values")
        return rows

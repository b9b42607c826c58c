"""Online CMVN: each frame is normalised by the frames before it, so nothing waits for the end of the utterance."""

from typing import Literal

import numpy as np
from pydantic import Field

from subtools.errors import UserError
from subtools.features.cmvn import CmvnOptions, Dims, check_statistics

MOST_FRAMES = 2**31 - 1


class OnlineCmvnOptions(CmvnOptions):
    """Those of Kaldi's apply-cmvn-online. Sizes are in frames."""

    type: Literal["online"] = "online"
    cmn_window: int = Field(600, gt=0, le=MOST_FRAMES)
    speaker_frames: int = Field(600, ge=0, le=MOST_FRAMES)
    global_frames: int = Field(200, ge=0, le=MOST_FRAMES)
    skip_dims: Dims = ()  # Left as they are.

    def check(self, stats: np.ndarray) -> int:
        """Refuse global statistics that cannot be used with these options. Returns their features' dimension."""
        dim = max(stats.shape[-1] - 1, 1)
        check_statistics(stats, dim)
        if max(self.skip_dims, default=0) >= dim:
            raise UserError(f"the statistics have dimension {dim}, so there is no {max(self.skip_dims)} to skip")
        return dim


class OnlineCmvn:
    """Subtracts a running mean, leaning on speaker and global statistics until the window fills.

    One object serves one utterance. Statistics are Kaldi's (2, dim + 1) matrices.
    """

    def __init__(
        self, global_stats: np.ndarray, options: OnlineCmvnOptions, speaker_stats: np.ndarray | None = None
    ) -> None:
        self._options, self._dim = options, options.check(global_stats)
        self._global = np.array(global_stats, float, order="C")
        self._speaker = np.zeros_like(self._global)
        if speaker_stats is not None:
            self._speaker += speaker_stats
        self._window, self._total = np.zeros_like(self._global), np.zeros_like(self._global)
        self._kept = np.zeros((0, self._dim), np.float32)  # The frames in the window.

    def accept(self, frames: np.ndarray) -> np.ndarray:
        """Normalise the next (time, dim) frames. Any split of the input gives the same output."""
        from subtools.features import running_means  # Late, because every model's config imports the options.

        options = self._options
        if frames.shape[1] != self._dim:
            raise UserError(f"the features have dimension {frames.shape[1]}, but the CMVN statistics {self._dim}")
        joined = np.empty((len(self._kept) + len(frames), self._dim), np.float32)
        np.concatenate([self._kept, frames], out=joined)
        result = running_means.online(
            joined, len(self._kept), self._window, self._total, self._speaker, self._global,
            options.cmn_window, options.speaker_frames, options.global_frames, options.norm_vars,
        )  # fmt: skip
        self._kept = joined if len(joined) <= options.cmn_window else joined[-options.cmn_window :].copy()
        if skipped := list(options.skip_dims if options.norm_means else range(self._dim)):
            result[:, skipped] = frames[:, skipped]
        return result

    @property
    def speaker_stats(self) -> np.ndarray:
        """The speaker's statistics with this utterance added, to start the next one from."""
        return self._speaker + self._total

"""Online CMVN: each frame is normalised by the frames before it, so nothing waits for the end of the utterance."""

from collections.abc import Callable
from functools import cache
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
        options = self._options
        if frames.shape[1] != self._dim:
            raise UserError(f"the features have dimension {frames.shape[1]}, but the CMVN statistics {self._dim}")
        joined = np.empty((len(self._kept) + len(frames), self._dim), np.float32)
        np.concatenate([self._kept, frames], out=joined)
        result = _compiled()(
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


@cache
def _compiled() -> Callable[..., np.ndarray]:
    from subtools.kernels import kernel  # Late, because every model's config imports the options.

    return kernel(_normalise)


def _normalise(
    frames: np.ndarray,
    first: int,
    window: np.ndarray,
    total: np.ndarray,
    speaker: np.ndarray,
    everyone: np.ndarray,
    size: int,
    speaker_frames: int,
    global_frames: int,
    norm_vars: bool,
) -> np.ndarray:
    """The frames from `first` on, normalised. They are added to the statistics `window` and `total`."""
    dim = frames.shape[1]
    result = np.empty((len(frames) - first, dim), np.float32)
    for time in range(first, len(frames)):
        frame, out = frames[time], result[time - first]
        leaving, is_full = frames[max(time - size, 0)], time >= size
        for power in range(2):
            in_window, in_total = window[power], total[power]
            for i in range(dim):
                new, old = np.float64(frame[i]), np.float64(leaving[i]) if is_full else 0.0
                if power:
                    new, old = new * new, old * old
                in_window[i] += new - old
                in_total[i] += new
        total[0, dim] += 1

        own = min(time + 1, size)
        from_speaker = min(size - own, speaker_frames, speaker[0, dim])
        from_global = min(size - own - from_speaker, global_frames)
        a = 1 / (own + from_speaker + from_global)
        b = a * from_speaker / speaker[0, dim] if from_speaker else 0.0
        c = a * from_global / everyone[0, dim]
        if norm_vars:
            for i in range(dim):
                mean = a * window[0, i] + b * speaker[0, i] + c * everyone[0, i]
                square = a * window[1, i] + b * speaker[1, i] + c * everyone[1, i]
                out[i] = (frame[i] - mean) / np.sqrt(max(square - mean * mean, 1e-20))
        else:
            for i in range(dim):
                out[i] = frame[i] - (a * window[0, i] + b * speaker[0, i] + c * everyone[0, i])
    return result

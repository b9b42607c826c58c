"""Finding digital silence: a muted microphone, a noise gate, lost packets, an encoder's padding.

Its log energies are far below those of any room. A network that has not met it hears words there, and it drags the
running mean and the i-vector away from the voice.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from subtools.asr.frontend import FrontEnd
from subtools.features.extractor import FeatureExtractor
from subtools.features.options import FeatureOptions

NEAR = 0.75  # A frame this much nearer to digital silence than 0 is, is far below the level of one bit.
FAMILIAR = 4  # Standard deviations. If a sixteenth of the training frames were alike, they lie within these.


@cache
def _silence(options: FeatureOptions) -> np.ndarray:
    extractor = FeatureExtractor(options.model_copy(update={"dither": 0}))
    return extractor.compute(np.zeros(options.length, np.float32), 1).frames[0]


class SoundFinder:
    """Passes frames on, but for digital silence and the frames that overlap it, unless the model was trained on that.

    A stretch is given as the time of its first frame, and its frames. The last of each call may be empty.
    """

    def __init__(self, frontend: FrontEnd) -> None:
        options = frontend.config.features
        self._silence, self._edge = _silence(options), -(-options.length // options.shift)
        self._radius = NEAR * float(np.linalg.norm(self._silence)) + 1e-3
        if (stats := frontend.extractor.global_stats if frontend.extractor else frontend.stats) is not None:
            mean, square = stats[:, :-1] / stats[0, -1]
            self._radius *= ((self._silence - mean) ** 2 > FAMILIAR**2 * (square - mean**2)).any()
        self._held, self._held_from = np.zeros((0, options.dim), np.float32), 0
        self._next = 0  # The first frame that is neither passed on nor dropped.

    def accept(self, frames: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        received = self._held_from + len(self._held)
        self._held = held = np.concatenate([self._held, frames])
        offsets = frames - self._silence
        for time in (received + (np.vecdot(offsets, offsets) < self._radius**2).nonzero()[0]).tolist():
            if self._next < time - self._edge:
                yield self._until(time - self._edge)
            self._next = time + 1 + self._edge
        yield self._until(received + len(frames) - self._edge)
        self._held = held[-self._edge :].copy()
        self._held_from += len(held) - len(self._held)

    def finish(self) -> tuple[int, np.ndarray]:
        return self._until(self._held_from + len(self._held))

    def _until(self, time: int) -> tuple[int, np.ndarray]:
        start, self._next = self._next, max(self._next, time)
        return start, self._held[start - self._held_from : self._next - self._held_from]

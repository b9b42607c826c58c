"""A faint noise for audio with empty bands: what a lossy encoder has left, and what comes from a lower rate.

No microphone leaves a band empty. Its log energy is far below any that a model has met, and it drowns the other bands
in every cepstral coefficient.
"""

import numpy as np

LEVEL = 4  # The standard deviation in the 16-bit range: 78 dB below full scale.
SHARE = 0.1  # At most, of each sample's size, so that faint audio stays audible and digital silence silent.


class NoiseFloor:
    """The same samples get the same noise, however they are cut into pieces."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        noise = self._rng.standard_normal(len(samples), np.float32)
        noise *= np.minimum(SHARE * np.abs(samples), LEVEL)
        return np.rint(samples + noise)

"""Bringing samples to a model's rate, and to what a 16-bit recording at that rate would hold.

A lossy encoder or a lower rate leaves bands empty, as no microphone does. Their log energies are far below any that a
model has met, and they drown the other bands in every cepstral coefficient. So such audio gets a faint noise.
"""

from collections.abc import Iterable, Iterator

import numpy as np

NOISE = 4  # Its standard deviation in the 16-bit range: 78 dB below full scale.
SHARE = 0.1  # At most, of each sample's size, so that faint audio stays audible and digital silence silent.
NO_SAMPLES = np.zeros(0, np.float32)


class Converter:
    """A stream of float32 samples. Any split of the input gives the same output."""

    def __init__(self, rate: float, wanted: float, has_empty_bands: bool) -> None:
        self._resampler = None
        self._noise = np.random.default_rng(0) if has_empty_bands else None
        if rate != wanted:
            import soxr

            self._resampler = soxr.ResampleStream(rate, wanted, 1)

    def accept(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=last)
        if not self._noise:
            return samples
        noise = self._noise.standard_normal(len(samples), np.float32)
        return np.rint(samples + noise * np.minimum(SHARE * np.abs(samples), NOISE))

    def finish(self) -> np.ndarray:
        """What the resampler was holding back."""
        return self.accept(NO_SAMPLES, last=True)

    def through(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        yield from map(self.accept, blocks)
        if self._resampler:
            yield self.finish()

"""Audio from outside a data directory: a file that the user names, or samples in memory."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from subtools.data.audio import BLOCK, FULL_SCALE, RATES, Recording
from subtools.data.utterances import Audio
from subtools.errors import UserError

Samples = np.ndarray | bytes
Sound = str | os.PathLike[str] | Samples
MOST_CHANNELS = 32
HEADROOM = 16  # Times full scale. Louder floats were meant as 16-bit values.
NO_SAMPLES = np.zeros(0, np.float32)


def sound_blocks(sound: Sound, rate: float | None, wanted: float, channel: int = 0) -> Iterator[np.ndarray]:
    """float32 samples in the 16-bit range, at the `wanted` rate, which samples without a `rate` are taken to have.

    A file has its own rate, and its name is never run as a command.
    """
    if isinstance(sound, str | os.PathLike):
        if Path(sound).is_fifo():
            raise UserError(f"{sound}: a pipe, but an audio file is needed")
        with closing(Recording(Path(sound))) as recording:
            yield from Audio(recording, 0, recording.length, None).blocks(wanted, channel)
    else:
        stream = SampleStream(wanted, channel)
        yield from stream.accept(sound, wanted if rate is None else rate)
        yield stream.finish()


class SampleStream:
    """Turns pieces of any size, type and rate into float32 in the 16-bit range, at one rate."""

    def __init__(self, wanted: float, channel: int = 0) -> None:
        self._wanted, self._rate, self._channel = wanted, wanted, channel
        self._resampler = None
        self._odd_byte = b""

    def accept(self, samples: Samples, rate: float) -> Iterator[np.ndarray]:
        """Bytes are 16-bit little-endian mono. A piece that is refused changes nothing."""
        if not RATES[0] <= rate <= RATES[-1]:
            raise UserError(f"a sample rate of {rate} Hz is outside the limits, {RATES[0]} to {RATES[-1]}")
        if isinstance(samples, bytes | bytearray | memoryview):
            content = self._odd_byte + bytes(samples)
            samples, self._odd_byte = np.frombuffer(content, "<i2", len(content) // 2), content[len(content) & ~1 :]
        mono = _one_channel(np.asarray(samples), self._channel)
        scale = _scale(mono)
        if rate != self._rate:
            import soxr

            yield self.finish()
            self._rate = rate
            self._resampler = soxr.ResampleStream(rate, self._wanted, 1) if rate != self._wanted else None
        for first in range(0, len(mono), BLOCK):
            block = np.multiply(mono[first : first + BLOCK], scale, dtype=np.float32)
            yield self._resampler.resample_chunk(block) if self._resampler else block

    def finish(self) -> np.ndarray:
        """What the resampler was holding back."""
        return self._resampler.resample_chunk(NO_SAMPLES, last=True) if self._resampler else NO_SAMPLES


def _one_channel(samples: np.ndarray, channel: int) -> np.ndarray:
    if samples.ndim == 1:
        return samples
    if samples.ndim != 2 or samples.shape[1] > MOST_CHANNELS:
        raise UserError(f"samples of shape {samples.shape}; expected (time,) or (time, channels)")
    if channel >= samples.shape[1]:
        raise UserError(f"no channel {channel}; the samples have {samples.shape[1]}, from 0")
    return samples[:, channel]


def _scale(samples: np.ndarray) -> int:
    """What brings the samples to the 16-bit range."""
    if samples.dtype == np.int16 or not len(samples):
        return 1
    expected = "expected floats from -1 to 1, or integers in the 16-bit range"
    if samples.dtype.kind not in "if" or samples.dtype.itemsize == 1:
        raise UserError(f"samples of type {samples.dtype}; {expected}")
    is_float, peak = samples.dtype.kind == "f", max(float(samples.max()), -float(samples.min()))
    if not peak <= (HEADROOM if is_float else FULL_SCALE):
        raise UserError(f"the {samples.dtype} samples reach {peak:g}; {expected}")
    return FULL_SCALE if is_float else 1

"""Audio from outside a data directory: a file that the user names, or samples in memory."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from subtools.data.audio import BLOCK, FULL_SCALE, Recording, check_rate
from subtools.data.conversion import Converter
from subtools.data.utterances import Audio
from subtools.errors import UserError

Samples = np.ndarray | bytes
Sound = str | os.PathLike[str] | Samples
MOST_CHANNELS = 32
HEADROOM = 16  # Times full scale. Louder floats were meant as 16-bit values.
HEAD = 256  # Bytes that tell an audio file from raw samples.
CONTAINER = re.compile(
    rb"RIFF....WAVE|RF64|riff\.|fLaC|OggS|NIST_1A|ID3[\2-\4]|FORM....AIF|\.snd|caff|....ftyp|\x1aE\xdf\xa3"
    rb"|\xff[\xe2\xe3\xf2\xf3\xfa\xfb].*(Xing|Info|LAME)",
    re.DOTALL,
)


def sound_blocks(sound: Sound, rate: float | None, wanted: float, channel: int = 0) -> Iterator[np.ndarray]:
    """float32 samples in the 16-bit range, at the `wanted` rate, which samples without a `rate` are taken to have.

    A file has its own rate, and its name is never run as a command.
    """
    if channel < 0:
        raise UserError(f"no channel {channel}; they count from 0")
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
        self._converter = Converter(wanted, wanted, False)
        self._odd_byte, self._is_first = b"", True

    def accept(self, samples: Samples, rate: float) -> Iterator[np.ndarray]:
        """Bytes are 16-bit little-endian mono. A piece that is refused changes nothing."""
        check_rate(rate)
        if isinstance(samples, bytes | bytearray | memoryview):
            content = self._odd_byte + bytes(samples)
            if self._is_first and CONTAINER.match(content[:HEAD]):
                raise UserError(
                    "the bytes are an audio file, not raw samples; give the file's name, or convert it as in "
                    f"`ffmpeg -i FILE -f s16le -ac 1 -ar {rate:g} -`"
                )
            self._is_first = self._is_first and not content
            samples, self._odd_byte = np.frombuffer(content, "<i2", len(content) // 2), content[len(content) & ~1 :]
        mono = _one_channel(np.asarray(samples), self._channel)
        scale = _scale(mono)
        if rate != self._rate:
            yield self.finish()
            self._rate, self._converter = rate, Converter(rate, self._wanted, rate < self._wanted)
        for first in range(0, len(mono), BLOCK):
            yield self._converter.accept(np.multiply(mono[first : first + BLOCK], scale, dtype=np.float32).round())

    def finish(self) -> np.ndarray:
        return self._converter.finish()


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

"""One recording: a file in any common format, a `command |`, or a WAV inside an archive."""

import io
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from subtools.data import ffmpeg
from subtools.errors import UserError, located

if TYPE_CHECKING:
    import soundfile

FULL_SCALE = 32768  # Kaldi works on the 16-bit range, not on -1 to 1.
BLOCK = 1 << 20  # Samples read at a time.
LOWEST_RATE, HIGHEST_RATE = 1000, 768_000
STREAMED_SIZES = (0, 0xFFFFFFFF, 0x7FFFF000, 0x7FFFFFFF)  # What tools write when they cannot seek back.
PCM, FLOAT, ALAW, ULAW, EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
WAV_CODINGS = {
    (PCM, 8): "PCM_U8",
    (PCM, 16): "PCM_16",
    (PCM, 24): "PCM_24",
    (PCM, 32): "PCM_32",
    (FLOAT, 32): "FLOAT",
    (FLOAT, 64): "DOUBLE",
    (ALAW, 8): "ALAW",
    (ULAW, 8): "ULAW",
}
LOSSY = ("MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III", "VORBIS", "OPUS")


class WavLayout(NamedTuple):
    coding: str | None  # None for ADPCM and other codings without a fixed sample size.
    rate: int
    channels: int
    frame_bytes: int
    offset: int
    size: int


def check_rate(rate: float) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise UserError(f"a sample rate of {rate} Hz is outside the limits, {LOWEST_RATE} to {HIGHEST_RATE}")


def is_command(entry: str) -> bool:
    return entry.endswith("|")


def split_offset(entry: str) -> tuple[str, int]:
    """`file.ark:123` as its two parts."""
    path, colon, offset = entry.rpartition(":")
    return (path, int(offset)) if colon and offset.isdecimal() and len(offset) < 19 else (entry, 0)


class Recording:
    """Open audio, with its `rate`, `channels` and `length` in samples. `entry` is a line of wav.scp less its id.

    A `Path` is only ever a file's name.
    """

    def __init__(self, entry: str | Path) -> None:
        self.entry = str(entry)
        self._sound: soundfile.SoundFile | None = None
        self._position = 0  # Of `_sound`.
        with ExitStack() as stack:
            path, start = split_offset(entry) if isinstance(entry, str) else (entry, 0)
            runs = isinstance(entry, str) and is_command(entry)
            self._file = stack.enter_context(_run(self.entry) if runs else open(path, "rb", buffering=0))  # noqa: PTH123, SIM115
            with located(entry):
                self._open(start, stack)
            self._stack = stack.pop_all()
        self.close = self._stack.close

    def _open(self, start: int, stack: ExitStack) -> None:
        wav = _wav_layout(self._file, start)
        if demuxer := None if wav else ffmpeg.demuxer_for(self._file):
            encoded, self._file = self._file, stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            ffmpeg.convert(encoded, demuxer, self._file)
            wav = _wav_layout(self._file, 0)
        self._wav = wav
        self.is_plain = wav is not None and wav.coding == "PCM_16"
        if wav and wav.coding:
            self.rate, self.channels, self.length = wav.rate, wav.channels, wav.size // wav.frame_bytes
        else:
            self._sound = stack.enter_context(_open_with_libsndfile(self._file))
            self.rate, self.channels, self.length = self._sound.samplerate, self._sound.channels, self._sound.frames
        self.is_lossy = self._sound.subtype in LOSSY if self._sound else demuxer is not None
        if self.length == 0:
            raise UserError("the audio has no samples")
        check_rate(self.rate)

    def read(self, start: int, stop: int, channel: int) -> Iterator[np.ndarray]:
        """Samples `start` to `stop` of one channel, in float32 blocks."""
        step = max(1, BLOCK // self.channels)
        for first in range(start, stop, step):
            count = min(step, stop - first)
            with located(self.entry):
                block = self._read(first, count, channel)
                if len(block) < count:
                    raise UserError(f"truncated: the audio ends after {first + len(block)} of {self.length} samples")
            yield block

    def _read(self, first: int, count: int, channel: int) -> np.ndarray:
        if (wav := self._wav) and wav.coding:
            content = os.pread(self._file.fileno(), count * wav.frame_bytes, wav.offset + first * wav.frame_bytes)
            if self.is_plain:  # Nearly all speech, and three times as fast as through libsndfile.
                return np.frombuffer(content, "<i2")[channel :: self.channels].astype(np.float32)

        import soundfile

        try:
            if wav and wav.coding:
                raw = {"format": "RAW", "subtype": wav.coding, "endian": "LITTLE", "channels": wav.channels}
                block, _ = soundfile.read(io.BytesIO(content), -1, 0, None, "float32", True, samplerate=wav.rate, **raw)
            else:
                block = self._sound_at(first).read(count, "float32", always_2d=True)
                self._position += len(block)
        except soundfile.LibsndfileError as error:
            raise UserError(f"truncated or damaged audio ({error.error_string})") from None
        if not (np.abs(block) < 1e6).all():
            raise UserError("the audio has NaN or infinite samples")
        return block[:, channel] * FULL_SCALE

    def _sound_at(self, first: int) -> "soundfile.SoundFile":
        assert self._sound
        if self._position != first and self._sound.seekable():
            self._sound.seek(first)
        elif self._position != first:  # GSM and a few other codings can only be read from the start.
            if first < self._position:
                self._sound.close()
                self._sound, self._position = self._stack.enter_context(_open_with_libsndfile(self._file)), 0
            for position in range(self._position, first, BLOCK):
                self._sound.read(min(BLOCK, first - position), "int16")
        self._position = first
        return self._sound


def _run(entry: str) -> IO[bytes]:
    """A command's output, kept on disk so that long audio costs no memory and segments can seek in it."""
    with ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile(buffering=0))
        # Through cat, because a command that sees a file, and not a pipe, may write another header.
        command = ["bash", "-o", "pipefail", "-c", entry + " cat"]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE)
        if process.returncode:
            complaint = process.stderr.decode(errors="replace").strip().splitlines()[-1:]
            raise UserError(": ".join([f"`{entry}` exited with status {process.returncode}", *complaint]))
        stack.pop_all()
    return output


def _wav_layout(file: IO[bytes], start: int) -> WavLayout | None:
    """Where a WAV's samples are, or None for another format. libsndfile would read a truncated one short."""
    header = os.pread(file.fileno(), 12, start)
    if not header:
        raise UserError("the audio is empty")
    if header[:4] != b"RIFF" or header[8:] != b"WAVE":
        if start:
            raise UserError("only WAV can be read from inside an archive")
        return None
    position, form = start + 12, b""
    for _ in range(1000):
        chunk = os.pread(file.fileno(), 48, position)
        if len(chunk) < 8:
            break
        name, size = struct.unpack_from("<4sI", chunk)
        position += 8
        if name == b"fmt ":
            form = chunk[8 : 8 + size]
        elif name == b"data" and len(form) >= 16:
            tag, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", form)
            if tag == EXTENSIBLE:
                tag = int.from_bytes(form[24:26], "little")
            coding = WAV_CODINGS.get((tag, bits)) if channels and frame_bytes * 8 == channels * bits else None
            available = os.fstat(file.fileno()).st_size - position
            # sox rounds its placeholder down to whole frames.
            placeholder = size in STREAMED_SIZES or 0 < 0x7FFFF000 - size < frame_bytes
            if placeholder and not start:
                size = available
            if size > available:
                raise UserError(f"truncated: the header promises {size} bytes of audio, but {available} follow")
            return WavLayout(coding, rate, channels, frame_bytes, position, size)
        position += size + size % 2
    raise UserError("truncated or damaged WAV header")


def _open_with_libsndfile(file: IO[bytes]) -> "soundfile.SoundFile":
    import soundfile

    size = os.fstat(file.fileno()).st_size
    header = os.pread(file.fileno(), 1024, 0)
    is_sphere = header.startswith(b"NIST_1A")
    if is_sphere and b"shorten" in header:
        raise UserError("shorten-coded SPHERE; put `sph2pipe -f wav FILE |` in wav.scp")
    last_page = _last_ogg_page(file, size) if header.startswith(b"OggS") else None
    if last_page and last_page[14:18] != header[14:18]:  # The streams' serial numbers. libsndfile would read only one.
        raise UserError("an Ogg file of several streams, as when files are joined; convert it to WAV with ffmpeg")
    file.seek(0)
    try:
        sound = soundfile.SoundFile(os.dup(file.fileno()))
    except soundfile.LibsndfileError as error:
        raise UserError(f"cannot be read as audio ({error.error_string}) Convert it to WAV, as with ffmpeg") from None
    promised = re.search(rb"sample_count -i (\d+)", header) if is_sphere else None
    # libsndfile notes a short file only in its log.
    overstated = re.search(r"(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", sound.extra_info)
    if (
        (promised and int(promised[1]) > sound.frames)
        or (overstated and int(overstated[1]) > int(overstated[2]))
        or last_page == b""
    ):
        sound.close()
        raise UserError(f"truncated: the audio goes on past the file's {size} bytes")
    return sound


def _last_ogg_page(file: IO[bytes], size: int) -> bytes:
    """Empty unless it is whole, and marked as the end of its stream (RFC 3533)."""
    tail = os.pread(file.fileno(), 1 << 17, max(size - (1 << 17), 0))
    page = tail[tail.rfind(b"OggS\0") :]
    is_whole = len(page) > 27 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])
    return page if is_whole and page[5] & 4 else b""


def write_wav(path: Path, samples: np.ndarray, rate: int) -> None:
    """16-bit mono, from samples in the 16-bit range."""
    import soundfile

    content = io.BytesIO()
    soundfile.write(content, samples.round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16), rate, format="WAV")
    path.write_bytes(content.getbuffer())

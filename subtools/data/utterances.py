"""The audio of a data directory's utterances: cut by `segments`, one channel, at the wanted rate."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from subtools.data.audio import Recording
from subtools.data.conversion import Converter
from subtools.data.directory import DataDir, Segment
from subtools.data.tables import group
from subtools.errors import UserError, located

MAX_OVERSHOOT = 0.5  # Seconds that a segment may run past its recording, as in Kaldi.
MAX_HOURS = 24


@dataclass(frozen=True)
class Audio:
    """Samples `start` to `stop` of an open recording."""

    recording: Recording
    start: int
    stop: int
    channel: int | None

    @property
    def seconds(self) -> float:
        return (self.stop - self.start) / self.recording.rate

    def check(self) -> None:
        """Read what could be damaged: everything, except in plain 16-bit WAV, whose header has told all."""
        if not self.recording.is_plain:
            for _ in self.recording.read(self.start, self.stop, 0):
                pass

    def blocks(self, rate: float, channel: int = 0, speed: float = 1.0) -> Iterator[np.ndarray]:
        """float32 samples as a 16-bit recording would have them. A segment's own channel overrides `channel`."""
        blocks = self._read(channel) if self.recording.is_plain else map(np.rint, self._read(channel))
        has_empty_bands = self.recording.is_lossy or self.recording.rate < rate
        return Converter(self.recording.rate * speed, rate, has_empty_bands).through(blocks)

    def exact(self, rate: float) -> np.ndarray:
        """Neither rounded nor given a noise floor, for audio whose level means nothing, such as a room's response."""
        return np.concatenate(list(Converter(self.recording.rate, rate, False).through(self._read(0))))

    def _read(self, channel: int) -> Iterator[np.ndarray]:
        channel = channel if self.channel is None else self.channel
        if channel >= self.recording.channels:
            raise UserError(f"{self.recording.entry}: no channel {channel}; it has {self.recording.channels}, from 0")
        return self.recording.read(self.start, self.stop, channel)


class AudioReader:
    """Finds utterances' audio. It keeps the last recording open, so go through them `in_recording_order`."""

    def __init__(self, data: DataDir) -> None:
        self.data = data
        self._open: Recording | None = None

    def __getitem__(self, utt: str) -> Audio:
        segment, scp = self.data.segment(utt), self.data.path / "wav.scp"
        entry = self.data["wav.scp"].get(segment.recording)
        if entry is None:
            raise UserError(f"{scp}: no recording {segment.recording}, which utterance {utt} needs")
        if self._open is None or self._open.entry != entry:
            self.close()
            with located(f"{scp}: {segment.recording}"):
                self._open = Recording(entry)
        audio = self._cut(utt, segment, self._open)
        if audio.seconds > MAX_HOURS * 3600:
            raise UserError(f"{scp}: utterance {utt} is over the limit of {MAX_HOURS} hours; cut it with `segments`")
        return audio

    def _cut(self, utt: str, segment: Segment, recording: Recording) -> Audio:
        duration = recording.length / recording.rate
        if segment.end > duration + MAX_OVERSHOOT or segment.start > duration:
            edge = f"ends at {segment.end:g}" if segment.end > 0 else f"starts at {segment.start:g}"
            raise UserError(
                f"{self.data.path / 'segments'}: utterance {utt} {edge} s, "
                f"but recording {segment.recording} lasts {duration:.2f} s"
            )
        start, stop = (int(time * recording.rate + 0.5) for time in (segment.start, segment.end))
        stop = recording.length if segment.end < 0 else min(stop, recording.length)
        return Audio(recording, start, stop, segment.channel)

    def close(self) -> None:
        if self._open:
            self._open.close()
            self._open = None


def in_recording_order(data: DataDir) -> list[str]:
    by_recording = group({utt: data.recording(utt) for utt in data.utterances})
    return [utt for utts in by_recording.values() for utt in utts]


def read_audio(data: DataDir) -> Iterator[tuple[str, Audio]]:
    """Every utterance, opening each recording once. An `Audio` can be read until the next is asked for."""
    with closing(AudioReader(data)) as reader:
        for utt in in_recording_order(data):
            yield utt, reader[utt]

"""Computing any stretch of an utterance's voiced frames from its audio, without reading the rest."""

import json
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple, Self

import numpy as np

from subtools.data.archives import Location
from subtools.data.audio import Recording, is_command
from subtools.data.directory import DataDir
from subtools.data.utterances import Audio, read_audio
from subtools.errors import located
from subtools.features.reader import FeatureReader
from subtools.speaker.frontend import FrontEnd


class Speech(NamedTuple):
    """Where an utterance is, and which of its frames are voiced."""

    entry: str  # Of wav.scp.
    start: int  # Samples of the recording.
    stop: int
    channel: int | None
    warp: float | None
    length: int  # Frames, at the natural speed.
    edges: list[int]  # At which runs of voiced frames start and stop, by turns.

    def to_line(self) -> bytes:
        return json.dumps(self).encode() + b"\n"

    @classmethod
    def read(cls, location: Location) -> Self:
        with open(location.path, "rb") as file:  # noqa: PTH123
            file.seek(location.offset)
            return cls(*json.loads(file.readline()))

    def frames(self, speed: float) -> int:
        """The number of voiced ones."""
        starts, stops = self._runs(speed)
        return int((stops - starts).sum())

    def features(
        self, frontend: FrontEnd, speed: float, rows: slice, change: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """These rows of the voiced frames, from samples that went through `change`.

        They are normalised within one CMVN window around them, so their mean is taken over as much as at test time.
        """
        from subtools.features.from_audio import extractor_for

        (starts, stops), numbers = self._runs(speed), np.arange(rows.start, rows.stop)
        ends = (stops - starts).cumsum()
        times = numbers + (stops - ends)[ends.searchsorted(numbers, "right")]
        needed, length = int(times[-1] + 1 - times[0]), int(self.length / speed)
        count = min(max(needed, frontend.cmvn.cmn_window if frontend.cmvn else 0), length)
        first = min(max(int(times[0]) - (count - needed) // 2, 0), length - count)

        options = frontend.features
        samples = self._samples(frontend, speed, first * options.shift, (count - 1) * options.shift + options.length)
        computed = extractor_for(options, self.warp)([change(samples) if change else samples]).frames
        return np.concatenate(list(frontend.normalised(computed)))[times - first]

    def _runs(self, speed: float) -> tuple[np.ndarray, np.ndarray]:
        edges = (np.array(self.edges) / speed).astype(int)
        return edges[::2], edges[1::2]

    def _samples(self, frontend: FrontEnd, speed: float, first: int, count: int) -> np.ndarray:
        """Counted at the features' rate. Rounding may ask for a few past the end, which are zero."""
        rate, channel = frontend.features.sample_frequency, frontend.features.used_channel
        with closing(Recording(self.entry)) as recording:
            step = recording.rate * speed / rate
            start = self.start + int(first * step)
            audio = Audio(recording, start, min(start + math.ceil(count * step), self.stop), self.channel)
            blocks = list(audio.blocks(rate, channel, speed))
        return np.concatenate([*blocks, np.zeros(max(count - sum(map(len, blocks)), 0), np.float32)])[:count]


def find_speech(data: DataDir, frontend: FrontEnd) -> Iterator[tuple[str, Speech, int, list[str]]]:
    """For each utterance also a checksum, and notes for the log. All audio is read, so that none fails later."""
    from subtools.features.from_audio import conversions

    options = frontend.features
    with closing(FeatureReader(data, options)) as reader:
        for utt, audio in read_audio(data):
            notes = conversions(audio, options)
            notes += ["from a command, which runs again for every chunk"] * is_command(audio.recording.entry)
            if frontend.vad and (voiced := frontend.read(reader, utt, 1.0)[1]) is not None:
                length, edges = len(voiced), np.flatnonzero(np.diff(voiced, prepend=False, append=False)).tolist()
                notes += ["without a voiced frame, and so used whole"] * (not edges)
            else:
                samples = round(audio.seconds * options.sample_frequency)
                length, edges = max((samples - options.length) // options.shift + 1, 0), []
            crc = zlib.crc32(repr(edges).encode())
            with located(f"{data.path}: utterance {utt}"):
                for block in audio.blocks(audio.recording.rate, options.used_channel):
                    crc = zlib.crc32(block.tobytes(), crc)
            place = (audio.recording.entry, audio.start, audio.stop, audio.channel)
            yield utt, Speech(*place, data.warp(utt), length, edges or [0, length]), crc, notes

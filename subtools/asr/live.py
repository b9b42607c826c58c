"""Recognition from audio as it arrives."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from subtools.asr.chunks import ChunkOptions
from subtools.asr.frontend import Speaker
from subtools.asr.model import AsrModel
from subtools.asr.recognition import Recognition
from subtools.asr.search import Graph
from subtools.asr.segments import Segment
from subtools.data.sounds import Samples, SampleStream, Sound, sound_blocks
from subtools.errors import UserError
from subtools.features.extractor import FeatureExtractor, FeatureStream
from subtools.inference.devices import Precision
from subtools.inference.engines import load_engine

INTERVAL = 0.15  # Seconds of audio that are gathered before any work is done.


class Recogniser:
    """A loaded model. It never changes, so any number of threads can use it, each with streams of its own."""

    def __init__(
        self,
        model: AsrModel,
        gpu: int | None = None,
        precision: Precision = "auto",
        threads: int = 1,
        graph: str | os.PathLike[str] | None = None,
        **search: float | None,
    ) -> None:
        features = model.description.frontend.features
        if features.subtract_mean:
            raise UserError(f"{model.path}: its features subtract each utterance's mean; use `subtools asr decode`")
        self.model, self.rate, self.channel = model, features.sample_frequency, features.used_channel
        self.graph = Graph.read(Path(graph or model.path / "graph"), model.path, model.description.outputs, **search)
        self.engine, self.extractor = load_engine(model, gpu, precision, threads), FeatureExtractor(features)
        # Whatever is loaded on first use is loaded now, and not while the first piece of live audio waits.
        self.transcribe(np.random.default_rng(0).uniform(-0.01, 0.01, features.length + 12 * features.shift))

    def stream(self, rate: float | None = None, speaker: Speaker | None = None, interval: float = INTERVAL) -> "Stream":
        """`rate` is that of the pieces, by default the model's. `speaker` is another stream's, to go on from."""
        return Stream(self, self.rate if rate is None else rate, speaker or Speaker(), interval)

    def segments(self, sound: Sound, rate: float | None = None, channel: int | None = None) -> Iterator[Segment]:
        """Those of a file or of samples, each as soon as it is known."""
        if channel and not isinstance(sound, str | os.PathLike) and np.ndim(sound) < 2:
            raise UserError(f"no channel {channel}; the samples have only one")
        features, recognition = self.begin(Speaker(), is_live=False)
        for block in sound_blocks(sound, rate, self.rate, self.channel if channel is None else channel):
            yield from recognition.accept(features.accept(block).frames)
        yield from recognition.finish(features.finish().frames)

    def transcribe(self, sound: Sound, rate: float | None = None, channel: int | None = None) -> str:
        return " ".join(segment.text for segment in self.segments(sound, rate, channel))

    def begin(self, speaker: Speaker, is_live: bool) -> tuple[FeatureStream, Recognition]:
        """The streams for one utterance."""
        recognition = Recognition(self.model, self.engine, self.graph, ChunkOptions(), speaker, is_live)
        return FeatureStream(self.extractor), recognition


class Stream:
    """One speaker's utterances in turn: `accept` each piece, and `finish` each utterance. For one thread at a time."""

    def __init__(self, recogniser: Recogniser, rate: float, speaker: Speaker, interval: float) -> None:
        self.speaker = speaker  # The adaptation after the last `finish`.
        self.segments: list[Segment] = []  # Of this utterance so far; after `finish`, all of them.
        self._recogniser, self._rate, self._enough = recogniser, rate, interval * recogniser.rate
        self._begin()

    def accept(self, samples: Samples, rate: float | None = None) -> list[Segment]:
        """Take floats from -1 to 1, int16, or its bytes. Returns the segments that a pause has now ended."""
        self.segments, before = self._segments, len(self._segments)
        self._take(self._samples.accept(samples, self._rate if rate is None else rate))
        return self._segments[before:]

    def current(self) -> str:
        """The words after the last segment. More audio may revise them."""
        return self._recognition.current()

    def partial(self) -> str:
        """The utterance's text so far."""
        return f"{self._text}{self.current()}".rstrip()

    def finish(self) -> str:
        """The utterance's final text. What is accepted after this is the same speaker's next utterance."""
        last = self._features.accept(np.concatenate([*self._waiting, self._samples.finish()]))
        self._record(self._recognition.finish(np.concatenate([last.frames, self._features.finish().frames])))
        text, self.segments, self.speaker = self._text.rstrip(), self._segments, self._recognition.speaker
        self._begin()
        return text

    def _begin(self) -> None:
        self._samples = SampleStream(self._recogniser.rate, self._recogniser.channel)
        self._features, self._recognition = self._recogniser.begin(self.speaker, is_live=True)
        self._waiting: list[np.ndarray] = []
        self._count = 0
        self._segments: list[Segment] = []
        self._text = ""

    def _take(self, blocks: Iterable[np.ndarray]) -> None:
        for block in filter(len, blocks):
            self._waiting.append(block)
            self._count += len(block)
            if self._count >= self._enough:
                samples, self._waiting, self._count = np.concatenate(self._waiting), [], 0
                self._record(self._recognition.accept(self._features.accept(samples).frames))

    def _record(self, segments: list[Segment]) -> None:
        self._segments += segments
        self._text += "".join(f"{segment.text} " for segment in segments)

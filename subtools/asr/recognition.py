"""The chain of streams from feature frames to text, which offline and live recognition share."""

from collections.abc import Iterator

import numpy as np

from subtools.asr.chunks import ChunkOptions, NetworkStream
from subtools.asr.frontend import FrontEnd, FrontEndStream, Inputs, Speaker
from subtools.asr.model import AsrModel
from subtools.asr.search import Graph
from subtools.asr.segments import Segment, Segmenter
from subtools.inference.engines import Engine

REVIEW = 150  # Frames from one look at the adaptation to the next.
MUTED = 0.25  # Seconds of frames that are all alike, from which on they are digital silence.


class Recognition:
    """One utterance of any length. Any split of its frames gives the same segments.

    Digital silence, as from a muted microphone, is left out, and what follows it is searched afresh. A network hears
    words in it, and it would drag the running mean and the i-vector far from any voice.
    """

    def __init__(
        self, model: AsrModel, engine: Engine, graph: Graph, chunks: ChunkOptions, speaker: Speaker | None = None
    ) -> None:
        self.speaker = speaker or Speaker()  # After `finish`: where the speaker's next utterance starts from.
        self._model, self._engine, self._graph, self._chunks = model, engine, graph, chunks
        features = model.description.frontend.features
        self._shift = features.shift / features.sample_frequency
        self._sounds = SoundFinder(
            features.dim, max(2, round(MUTED / self._shift)), -(-features.length // features.shift)
        )
        self._chain: Chain | None = None

    def accept(self, frames: np.ndarray) -> list[Segment]:
        """The segments that the next raw (time, dim) frames end."""
        return [segment for stretch in self._sounds.accept(frames) for segment in self._advance(*stretch)]

    def partial(self) -> str:
        """The words after the last segment."""
        return self._chain.segmenter.partial() if self._chain else ""

    def finish(self) -> list[Segment]:
        return [segment for stretch in self._sounds.finish() for segment in self._advance(*stretch)]

    def _advance(self, time: int, frames: np.ndarray, ends: bool) -> list[Segment]:
        if not self._chain:
            if not len(frames):
                return []
            step = self._shift * self._model.description.network.subsampling
            network = NetworkStream(self._model, self._engine, self._chunks, eager=True)
            segmenter = Segmenter(self._graph, step, time * self._shift)
            self._chain = Chain(self._model.frontend, network, segmenter, self.speaker)
        segments = self._chain.accept(frames)
        if ends:
            segments += self._chain.finish()
            self.speaker, self._chain = self._chain.speaker, None
        return segments


class Chain:
    """Front end, network and search, with the adaptation kept as the network met it in training.

    There, an utterance is mostly speech and starts from a short history. So after each segment the front end starts
    again from what it has learnt, and it forgets what it heard while nobody spoke. Otherwise a long pause would
    become the running mean, and be heard as words. This happens at fixed frames, whatever the pieces are.
    """

    def __init__(self, frontend: FrontEnd, network: NetworkStream, segmenter: Segmenter, speaker: Speaker) -> None:
        self.speaker, self.segmenter = speaker, segmenter
        self._frontend, self._network, self._inputs = frontend, network, FrontEndStream(frontend, speaker)
        self._review_every = -(-REVIEW // frontend.config.period) * frontend.config.period
        self._since_review, self._has_spoken = 0, False

    def accept(self, frames: np.ndarray) -> list[Segment]:
        segments = []
        while len(frames):
            if self._since_review == self._review_every:
                self._since_review = 0
                if self._has_spoken or self.segmenter.is_idle():
                    segments += self._search(self._inputs.finish())
                    self._adapt()
            room = self._review_every - self._since_review
            head, frames = frames[:room], frames[room:]
            segments += self._search(self._inputs.accept(head))
            self._since_review += len(head)
        return segments

    def finish(self) -> list[Segment]:
        segments = self._search(self._inputs.finish())
        segments += self.segmenter.accept(self._network.finish()) + self.segmenter.finish()
        self._has_spoken |= bool(segments)
        self._adapt()
        return segments

    def _search(self, inputs: Inputs) -> list[Segment]:
        segments = self.segmenter.accept(self._network.accept(inputs))
        self._has_spoken |= bool(segments)
        return segments

    def _adapt(self) -> None:
        self.speaker = self._inputs.speaker if self._has_spoken else self.speaker
        self._inputs, self._has_spoken = FrontEndStream(self._frontend, self.speaker), False


class SoundFinder:
    """Passes frames on, but for runs of `muted` or more that are alike, with `edge` frames on either side of them.

    A stretch is given as the time of its first frame, its frames, and whether digital silence or the end follows.
    An utterance that never changes is silent however short it is.
    """

    def __init__(self, dim: int, muted: int, edge: int) -> None:
        self._muted, self._edge = muted, edge
        self._held, self._held_from = np.zeros((0, dim), np.float32), 0
        self._next, self._varies = 0, False  # The first frame that is neither passed on nor dropped.

    def accept(self, frames: np.ndarray) -> Iterator[tuple[int, np.ndarray, bool]]:
        self._held = held = np.concatenate([self._held, frames])
        changes = np.flatnonzero(np.abs(held[1:] - held[:-1]).max(axis=1) > 1e-3) + 1
        self._varies |= len(changes) > 0
        bounds = self._held_from + np.concatenate([[0], changes, [len(held)]])
        for run in np.flatnonzero(bounds[1:] - bounds[:-1] >= self._muted):
            yield *self._until(bounds[run] - self._edge), True
            self._next = int(bounds[run + 1]) + self._edge
        yield *self._until(bounds[-2] - self._edge), False
        self._held = held[-self._muted - self._edge :].copy()
        self._held_from += len(held) - len(self._held)

    def finish(self) -> Iterator[tuple[int, np.ndarray, bool]]:
        yield *self._until(self._held_from + len(self._held) if self._varies else 0), True

    def _until(self, time: int) -> tuple[int, np.ndarray]:
        start, self._next = self._next, max(self._next, int(time))
        return start, self._held[start - self._held_from : self._next - self._held_from]

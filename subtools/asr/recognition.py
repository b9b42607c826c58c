"""The chain of streams from feature frames to text, which offline and live recognition share."""

import bisect

import numpy as np

from subtools.asr.chunks import ChunkOptions, NetworkStream
from subtools.asr.frontend import FrontEnd, FrontEndStream, Speaker
from subtools.asr.model import AsrModel
from subtools.asr.muted import SoundFinder
from subtools.asr.search import Graph
from subtools.asr.segments import Segment, Segmenter
from subtools.inference.engines import Engine

REVIEW = 150  # Frames from one look at the adaptation to the next.
FEW = 18  # Frames that can wait for the next piece.


class Recognition:
    """One utterance of any length. Any split of its frames gives the same segments.

    Digital silence is left out. If it lasts for a pause, what follows it starts afresh.
    """

    def __init__(
        self,
        model: AsrModel,
        engine: Engine,
        graph: Graph,
        chunks: ChunkOptions,
        speaker: Speaker | None = None,
        is_live: bool = False,
    ) -> None:
        """Unless it `is_live`, frames are gathered for larger steps, and segments come up to REVIEW frames later."""
        self.speaker = speaker or Speaker()  # After `finish`: where the speaker's next utterance starts from.
        self._model, self._engine, self._graph, self._chunks, self._is_live = model, engine, graph, chunks, is_live
        features = model.description.frontend.features
        self._shift = features.shift / features.sample_frequency
        self._sounds = SoundFinder(model.frontend)
        self._chain: Chain | None = None
        self._given = 0  # The frames that the chain has had,
        self._gaps: list[tuple[int, int]] = []  # and from which of them on how many have been left out.

    def accept(self, frames: np.ndarray) -> list[Segment]:
        """The segments that the next raw (time, dim) frames end."""
        return [segment for stretch in self._sounds.accept(frames) for segment in self._advance(*stretch)]

    def current(self) -> str:
        """The words after the last segment."""
        return self._chain.segmenter.current() if self._chain else ""

    def finish(self, frames: np.ndarray | None = None) -> list[Segment]:
        """Giving the last frames here spares a call of the network."""
        stretches = [*(() if frames is None else self._sounds.accept(frames)), self._sounds.finish()]
        return [segment for time, last in stretches for segment in self._advance(time, last, True)] + self._end_chain()

    def _advance(self, time: int, frames: np.ndarray, is_last: bool = False) -> list[Segment]:
        gap = time - self._given - self._gaps[-1][1] if self._chain else 0
        segments = self._end_chain() if gap * self._shift >= self._graph.options.pause else []
        if not len(frames):
            return segments
        if not self._chain:
            network = NetworkStream(self._model, self._engine, self._chunks, eager=True)
            segmenter = Segmenter(self._graph, self._shift * self._model.description.network.subsampling)
            self._chain = Chain(self._model.frontend, network, segmenter, self.speaker)
            self._given, self._gaps = 0, [(0, time)]
        elif gap:
            self._gaps.append((self._given, time - self._given))
        self._given += len(frames)
        return segments + self._timed(self._chain.accept(frames, is_last or not self._is_live))

    def _end_chain(self) -> list[Segment]:
        if not (chain := self._chain):
            return []
        segments = self._timed(chain.finish())
        self.speaker, self._chain = chain.speaker, None
        return segments

    def _timed(self, segments: list[Segment]) -> list[Segment]:
        """From the chain's times to the utterance's."""

        def seconds(time: float, is_end: bool) -> float:
            frame = min(round(time / self._shift), self._given)
            del self._gaps[: max(0, bisect.bisect_left(self._gaps, (frame + 1 - is_end,)) - 1)]
            return round((frame + self._gaps[0][1]) * self._shift, 3)

        return [Segment(seconds(start, False), seconds(end, True), text) for start, end, text in segments]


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
        self._room, self._has_spoken = self._review_every, False  # The frames until the next review.
        self._held = np.zeros((0, frontend.config.features.dim), np.float32)

    def accept(self, frames: np.ndarray, can_wait: bool) -> list[Segment]:
        """A step costs almost as much for one frame as for twenty. With `can_wait`, there is one for each review."""
        frames, segments, has_run = np.concatenate([self._held, frames]), [], False
        while len(frames):
            if not self._room:
                self._review()
            if len(frames) < self._room and (can_wait or (has_run and len(frames) < FEW)):
                break
            head, frames = frames[: self._room], frames[self._room :]
            ended = self.segmenter.accept(self._network.accept(self._inputs.accept(head)))
            segments += ended
            self._has_spoken |= bool(ended)
            self._room, has_run = self._room - len(head), True
        self._held = frames
        return segments

    def finish(self) -> list[Segment]:
        self._network.keep(self._inputs.accept(self._held))
        self._network.keep(self._inputs.finish())
        segments = self.segmenter.accept(self._network.finish()) + self.segmenter.finish()
        if self._has_spoken or segments:
            self.speaker = self._inputs.speaker
        return segments

    def _review(self) -> None:
        self._room = self._review_every
        if self._has_spoken or self.segmenter.is_idle():
            self._network.keep(self._inputs.finish())
            self.speaker = self._inputs.speaker if self._has_spoken else self.speaker
            self._inputs, self._has_spoken = FrontEndStream(self._frontend, self.speaker), False

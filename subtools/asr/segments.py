"""Cutting the search at pauses, so that neither its memory nor the cost of a result grows with the recording."""

import itertools
from typing import NamedTuple

import numpy as np

from subtools.asr.search import BestPath, Graph

MARGIN = 0.2  # Seconds of silence that a segment's times include on either side.
REPLAY = 0.3  # The end of a pause is searched again, since a word may have begun there unnoticed.
PATIENCE = (10, 20)  # Over these lengths of a segment, the pause that ends it falls
SHORT_PAUSE = 0.4  # to this.
LONGEST_PHONE = 1.5
LONGEST = 30  # With no pause by then, it is cut
LOOK_BACK = (9, 1)  # between these times before its end,
CANDIDATES = 24  # in one of this many phones.


class Segment(NamedTuple):
    start: float  # Seconds.
    end: float
    text: str


class Segmenter:
    """From network outputs to segments. Any split of the outputs gives the same ones.

    A pause is a stretch in which the best path stays on a label of silence. Any other label counts once it has lasted
    longer than a vowel does, since a network may let a phone take in the silence, and a graph may not name its own.
    """

    def __init__(self, graph: Graph, step: float) -> None:
        """Outputs are `step` seconds apart."""
        self._graph, self._step = graph, step
        self._first = 0  # The outputs before the open segment.
        self._longest = self._frames(max(LONGEST, 2 * graph.options.pause))
        self._restart(np.zeros((0, graph.num_outputs), np.float32))

    def accept(self, outputs: np.ndarray) -> list[Segment]:
        """The segments that these (time, outputs) end."""
        ended = []
        while len(outputs):
            head, outputs = outputs[: self._due - self._length], outputs[self._due - self._length :]
            self._search.accept(head)
            self._kept.append(head)
            self._length += len(head)
            if self._length == self._due:
                ended += self._check()
        return ended

    def current(self) -> str:
        """The open segment's words, which later outputs may revise."""
        return " ".join(self._search.best().words)

    def is_idle(self) -> bool:
        """Whether the open segment has only silence so far."""
        return _is_silence(self._search.best())

    def finish(self) -> list[Segment]:
        best = self._search.best()
        return self._segment(best.labels, best.words)

    def _frames(self, seconds: float) -> int:
        return max(1, round(seconds / self._step))

    def _restart(self, outputs: np.ndarray) -> None:
        self._search, self._kept, self._length = self._graph.search(), [outputs], len(outputs)
        self._search.accept(outputs)
        self._due = self._length + 1 if len(outputs) else self._needed()

    def _needed(self) -> int:
        pause = self._graph.options.pause
        if (seconds := self._length * self._step) > PATIENCE[0]:
            pause = float(np.interp(seconds, PATIENCE, (pause, min(pause, SHORT_PAUSE))))
        return self._frames(pause)

    def _check(self) -> list[Segment]:
        """End the segment if it is in a pause and its sentence can end. If not, say when it next could be."""
        best = self._search.best()
        needed, held = self._needed(), _run(best.labels[::-1])
        cut = self._length - min(self._frames(REPLAY), needed // 2)
        if self._silent_run(best.labels[::-1]) >= needed and (_is_silence(best) or self._search.can_end(best)):
            return self._cut(cut, self._segment(best.labels[:cut], best.words))
        if self._length >= self._longest:
            return self._force(best)
        self._due = min(self._length + max(needed - held, needed // 4, 1), self._longest)
        return []

    def _force(self, best: BestPath) -> list[Segment]:
        """Cut inside a long phone near the end: if possible, where searching the parts apart gives the same words."""
        outputs, position, lengths = np.concatenate(self._kept), 0, {}
        earliest, latest = (self._length - self._frames(seconds) for seconds in LOOK_BACK)
        for _, run in itertools.groupby(best.labels):
            length = len(list(run))
            if earliest <= (middle := position + length // 2) < latest:
                lengths[middle] = length
            position += length
        cuts = sorted(lengths, key=lambda cut: -lengths[cut])[:CANDIDATES] or [latest]
        search, heads = self._graph.search(), {}
        for start, cut in itertools.pairwise([0, *sorted(cuts)]):
            search.accept(outputs[start:cut])
            heads[cut] = search.best()

        def changes_nothing(cut: int) -> bool:
            if best.words[: len(words := heads[cut].words)] != words:
                return False
            search = self._graph.search()
            search.accept(outputs[cut:])
            return words + search.best().words == best.words

        cut = next(filter(changes_nothing, cuts), cuts[0])
        return self._cut(cut, self._segment(heads[cut].labels, heads[cut].words))

    def _cut(self, frame: int, ended: list[Segment]) -> list[Segment]:
        self._first += frame
        self._restart(np.concatenate(self._kept)[frame:].copy())
        return ended

    def _segment(self, labels: list[int], words: list[str]) -> list[Segment]:
        """Without most of the silence at its ends. None if it has no words."""
        if not words:
            return []
        margin = self._frames(MARGIN)
        start = max(0, 1 + self._silent_run(labels[1:]) - margin)
        end = min(len(labels), len(labels) - self._silent_run(labels[::-1]) + margin)
        start, end = (start, end) if start < end else (0, len(labels))
        return [Segment((self._first + start) * self._step, (self._first + end) * self._step, " ".join(words))]

    def _silent_run(self, labels: list[int]) -> int:
        run = _run(labels)
        return run if run and (labels[0] in self._graph.silence or run >= self._frames(LONGEST_PHONE)) else 0


def _run(labels: list[int]) -> int:
    """How long the first label lasts."""
    return next((index for index, label in enumerate(labels) if label != labels[0]), len(labels))


def _is_silence(path: BestPath) -> bool:
    """One phone, and no word."""
    return not path.words and _run(path.labels[::-1]) + 1 >= len(path.labels)

"""The phone n-gram of the denominator. It is unsmoothed, so that it has an arc only for what the data holds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

EDGE = 0  # The phone before and after an utterance.
Choices = Sequence[tuple[tuple[int, ...], float]]  # Phone strings, perhaps empty, with probabilities that sum to 1.
History = tuple[int, ...]


@dataclass(frozen=True)
class Counts:
    """Expected counts of phone n-grams, each coded as a number with a digit for each phone."""

    codes: np.ndarray
    counts: np.ndarray
    base: int
    order: int

    @classmethod
    def of(cls, sentences: Iterable[Iterable[Choices]], base: int, order: int) -> Self:
        """Each sentence is a row of choices, and counts with all the ways through it."""
        counts: defaultdict[int, float] = defaultdict(float)
        histories = base ** (order - 1)
        for sentence in sentences:
            before = {EDGE: 1.0}
            for choices in (*sentence, [((EDGE,), 1.0)]):
                after: dict[int, float] = {}
                for start, reached in before.items():
                    for phones, probability in choices:
                        history, weight = start, reached * probability
                        for phone in phones:
                            counts[code := history * base + phone] += weight
                            history = code % histories
                        after[history] = after.get(history, 0) + weight
                before = after
        return cls(np.fromiter(counts, np.int64), np.fromiter(counts.values(), float), base, order)

    @classmethod
    def of_word_loop(cls, word: Choices, pause: Choices, edge: Choices, base: int, length: int) -> "Counts":
        """The bigrams of `length` words that are drawn independently, in time linear in the vocabulary."""
        lasts, firsts = ([((phones[end],), probability) for phones, probability in word] for end in (-1, 0))
        further = cls.of([[word], [_merged(lasts), pause, _merged(firsts)]], base, 2)
        inner = (further.codes // base != EDGE) & (further.codes % base != EDGE)
        further = cls(further.codes[inner], further.counts[inner], base, 2)
        return cls.of([[edge, word, edge]], base, 2).plus(further, length - 1)

    def plus(self, other: "Counts", weight: float) -> "Counts":
        codes, index = np.unique(np.concatenate([self.codes, other.codes]), return_inverse=True)
        counts = np.bincount(index, np.concatenate([self.counts, weight * other.counts]))
        return Counts(codes, counts, self.base, self.order)

    def shortened(self, order: int) -> "Counts":
        codes, index = np.unique(self.codes % self.base**order, return_inverse=True)
        return Counts(codes, np.bincount(index, self.counts), self.base, order)

    def probabilities(self) -> np.ndarray:
        """Of each n-gram's last phone, given the others."""
        _, index = np.unique(self.codes // self.base, return_inverse=True)
        return self.counts / np.bincount(index, self.counts)[index]

    def decode(self, code: int, length: int) -> History:
        return tuple(code // self.base**place % self.base for place in reversed(range(length)))


@dataclass(frozen=True)
class PhoneLm:
    """A deterministic automaton that starts in state 0. An arc for EDGE ends the utterance."""

    source: np.ndarray  # These four describe the arcs.
    destination: np.ndarray
    phone: np.ndarray
    probability: np.ndarray
    last_phone: np.ndarray  # Of each state.

    @classmethod
    def estimate(cls, counts: Counts, budget: int) -> Self:
        """A bigram, with the longer histories that gain the most likelihood for `budget` more n-grams."""
        base, histories = counts.base, _choose_histories(counts, budget)
        states = {history: state for state, history in enumerate(histories)}
        source = np.zeros(len(counts.codes), np.int64)
        for length in range(1, counts.order):  # Each n-gram counts for its longest history.
            codes, index = np.unique(counts.codes // base % base**length, return_inverse=True)
            known = {_encode(history, base): states[history] for history in histories if len(history) == length}
            found = np.array([known.get(code, -1) for code in codes.tolist()])[index]
            source = np.where(found >= 0, found, source)
        codes, index = np.unique(source * base + counts.codes % base, return_inverse=True)
        arcs = Counts(codes, np.bincount(index, counts.counts), base, 2)
        source, phone = np.divmod(codes, base)

        def follow(history: History) -> int:
            return states[history] if history in states else follow(history[1:])

        destination = [follow((*histories[state], p)) for state, p in zip(source.tolist(), phone.tolist())]
        last_phone = np.array([history[-1] for history in histories])
        return cls(source, np.array(destination), phone, arcs.probabilities(), last_phone)

    @cached_property
    def arcs(self) -> list[dict[int, tuple[int, float]]]:
        """For each state, the destination and probability of each phone."""
        arcs: list[dict[int, tuple[int, float]]] = [{} for _ in self.last_phone]
        columns = self.source, self.phone, self.destination, self.probability
        for source, phone, destination, probability in zip(*(column.tolist() for column in columns)):
            arcs[source][phone] = destination, probability
        return arcs


def _merged(choices: Choices) -> Choices:
    totals: defaultdict[History, float] = defaultdict(float)
    for phones, probability in choices:
        totals[phones] += probability
    return list(totals.items())


def _encode(history: History, base: int) -> int:
    return sum(phone * base**place for place, phone in enumerate(reversed(history)))


def _choose_histories(counts: Counts, budget: int) -> list[History]:
    """The first is the start. Each comes with its prefixes, so that a state and a phone decide the next state."""
    base, shorter = counts.base, counts.shortened(2)
    chosen: dict[History, None] = {(phone,): None for phone in np.unique(shorter.codes // base).tolist()}
    candidates, sizes = [], {}
    for order in range(3, counts.order + 1):
        ngrams = counts.shortened(order)
        without = shorter.probabilities()[np.searchsorted(shorter.codes, ngrams.codes % base ** (order - 1))]
        codes, index, size = np.unique(ngrams.codes // base, return_inverse=True, return_counts=True)
        gain = np.bincount(index, ngrams.counts * np.log(ngrams.probabilities() / without))
        sizes[order - 1] = codes, size
        for best in np.argsort(-gain / size, kind="stable")[:budget]:
            if gain[best] > 1e-6:
                candidates.append((-gain[best] / size[best], counts.decode(int(codes[best]), order - 1)))
        shorter = ngrams
    for _, history in sorted(candidates):
        new = [history[:length] for length in range(2, len(history) + 1) if history[:length] not in chosen]
        cost = sum(sizes[len(h)][1][np.searchsorted(sizes[len(h)][0], _encode(h, base))] for h in new)
        if cost <= budget:
            budget -= cost
            chosen |= dict.fromkeys(new)
    return list(chosen)

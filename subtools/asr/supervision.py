"""The graphs of flat-start LF-MMI (Hadian et al., 2018): one denominator, and a numerator for each transcript."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from subtools.asr.biphones import Biphones
from subtools.asr.lang import Lang
from subtools.asr.phone_lm import EDGE, Choices, Counts, PhoneLm
from subtools.errors import UserError
from subtools.files import staged
from subtools.options import Options

logger = logging.getLogger(__name__)

SILENCE = 1
STAY = LEAVE = 0.5  # After each frame of a phone.
MAX_PHONES = 6000  # So that a 5-gram fits in 63 bits.
LOOP_WORDS, LOOP_WEIGHT = 6, 19  # The word loop counts as so many such sentences for each transcript.
PHONE_LM = "phone_lm.npz"


class SupervisionOptions(Options):
    biphones: int = Field(1500, ge=0)  # The most that get outputs of their own.
    min_biphone_count: float = Field(50, ge=1)
    phone_lm_order: int = Field(4, ge=2, le=5)
    phone_lm_ngrams: int = Field(20_000, ge=0)  # The most, beyond the bigrams.
    # From fewer phones than this it is a bigram. Longer histories would know the transcripts by heart, and the
    # network would not learn to reject what they rule out.
    phone_lm_min_phones: int = Field(100_000, ge=0)
    silence_between_words: float = Field(0.2, ge=0, lt=1)
    silence_at_edges: float = Field(0.8, ge=0, le=1)
    word_loop: bool = False  # Any word may follow any other in the denominator, as with a weak LM in decoding.

    @model_validator(mode="after")
    def _check_loop(self) -> Self:
        if self.word_loop and self.phone_lm_order != 2:
            raise ValueError("word_loop needs phone_lm_order 2")
        return self


class Acceptor(NamedTuple):
    """Each arc takes one frame. Weights are probabilities."""

    source: np.ndarray  # (arcs,) int32, as are the next two.
    destination: np.ndarray
    output: np.ndarray
    weight: np.ndarray  # (arcs,) float32
    start: np.ndarray  # (states,) float32
    final: np.ndarray

    @classmethod
    def of(cls, arcs: list[tuple[int, int, int, float]], final: list[float]) -> "Acceptor":
        """From (source, destination, output, weight), starting in state 0."""
        *indices, weight = zip(*arcs)
        source, destination, output = np.array(indices, np.int32)
        start = np.zeros(len(final), np.float32)
        start[0] = 1
        return cls(source, destination, output, np.array(weight, np.float32), start, np.array(final, np.float32))


class Pronouncer:
    """Turns a transcript into a row of choices: a word's variants, then silence or nothing, and so on."""

    def __init__(self, lang: Lang, between_words: float, at_edges: float) -> None:
        self.lang, self.between_words, self.at_edges = lang, between_words, at_edges
        self._numbers = {phone: number for number, phone in enumerate(lang.phones)}
        self._words: dict[str, Choices] = {}
        self._pause, self._edge = self._silence(between_words), self._silence(at_edges)

    def __call__(self, words: Sequence[str]) -> list[Choices]:
        if not words:
            return [[((SILENCE,), 1.0)]]
        row = [self._pause] * (2 * len(words) + 1)
        row[0] = row[-1] = self._edge
        row[1::2] = [self._words.get(word) or self._look_up(word) for word in words]
        return row

    def word_loop(self, trained: set[int]) -> Counts:
        """The bigrams of a sentence of random words, of those that the trained phones can say."""
        variants = [one for word in self.lang.lexicon for one in self._look_up(word) if trained >= set(one[0])]
        total = sum(weight for _, weight in variants)
        word = [(phones, weight / total) for phones, weight in variants]
        return Counts.of_word_loop(word, self._pause, self._edge, len(self._numbers), LOOP_WORDS)

    def _silence(self, probability: float) -> Choices:
        choices = [((), 1 - probability), ((SILENCE,), probability)]
        return [choice for choice in choices if choice[1]] if self.lang.options.silence_probability else [((), 1.0)]

    def _look_up(self, word: str) -> Choices:
        variants = self.lang.pronounce(word)
        if not variants or any(phone not in self._numbers for phones in variants for phone in phones):
            variants = self.lang.pronounce(self.lang.options.unknown_word)
        total = sum(variants.values())
        self._words[word] = [(tuple(self._numbers[p] for p in phones), w / total) for phones, w in variants.items()]
        return self._words[word]


class Supervision:
    def __init__(self, pronounce: Pronouncer, biphones: Biphones, phone_lm: PhoneLm) -> None:
        self.pronounce, self.biphones, self.phone_lm = pronounce, biphones, phone_lm

    @classmethod
    def estimate(cls, lang: Lang, transcripts: Iterable[Sequence[str]], options: SupervisionOptions) -> Self:
        """Only these transcripts are sure to have a numerator, so give those for validation too."""
        transcripts, names = list(transcripts), lang.phones
        if not any(transcripts):
            raise UserError("the transcripts hold no words")
        if len(names) > MAX_PHONES:
            raise UserError(f"the lang has {len(names)} phones, and the limit is {MAX_PHONES}")
        lang.report_unknown(transcripts)
        pronounce = Pronouncer(lang, options.silence_between_words, options.silence_at_edges)
        counts = Counts.of(map(pronounce, transcripts), len(names), options.phone_lm_order)
        bigrams = counts.shortened(2)
        pairs = {
            (names[code // len(names)], names[code % len(names)]): count
            for code, count in zip(bigrams.codes.tolist(), bigrams.counts.tolist())
            if code % len(names) != EDGE
        }
        biphones = Biphones.choose(pairs, options.biphones, options.min_biphone_count)
        if options.word_loop:
            loop = pronounce.word_loop(set((counts.codes % len(names)).tolist()))
            counts = counts.plus(loop, LOOP_WEIGHT * len(transcripts))
        is_enough = bigrams.counts.sum() >= options.phone_lm_min_phones
        phone_lm = PhoneLm.estimate(counts, options.phone_lm_ngrams if is_enough else 0)
        logger.info(
            f"{len(biphones.monophones)} phones and {len(biphones.pairs)} of their {len(pairs)} biphones have "
            f"{biphones.num_outputs} outputs; the phone LM has {len(phone_lm.source)} n-grams"
        )
        return cls(pronounce, biphones, phone_lm)

    @classmethod
    def read(cls, folder: Path) -> Self:
        with np.load(folder / PHONE_LM) as file:
            arrays = dict(file)
        pronounce = Pronouncer(Lang.read(folder), *arrays.pop("silence").tolist())
        return cls(pronounce, Biphones.read(folder), PhoneLm(**arrays))

    def write(self, folder: Path) -> None:
        self.pronounce.lang.write(folder)
        self.biphones.write(folder)
        arrays = {name: getattr(self.phone_lm, name) for name in PhoneLm.__dataclass_fields__}
        with staged(folder / PHONE_LM) as partial, partial.open("wb") as file:
            np.savez(file, silence=[self.pronounce.between_words, self.pronounce.at_edges], **arrays)

    @cached_property
    def _steps(self) -> list[dict[int, tuple[int, int, float]]]:
        """The phone LM, in which each phone leads to (state, the first output of its unit, probability)."""
        names, unit = self.pronounce.lang.phones, self.biphones.unit
        return [
            {phone: (to, phone and 2 * unit(names[left], names[phone]), p) for phone, (to, p) in arcs.items()}
            for left, arcs in zip(self.phone_lm.last_phone.tolist(), self.phone_lm.arcs)
        ]

    def denominator(self) -> Acceptor:
        """All the phone LM's strings, frame by frame. Each state's arcs and final weight sum to 1.

        A phone's further frames need a state that knows its unit. Where many units enter an LM state, a copy of that
        state's arcs for each would be most of the graph, so their last frames lead to one junction instead.
        """
        steps = self._steps
        entries = Counter((to, output) for arcs in steps for phone, (to, output, _) in arcs.items() if phone != EDGE)
        units, incoming = Counter[int](), Counter[int]()
        for (state, _), count in entries.items():
            units[state] += 1
            incoming[state] += count
        junctions = [0] + [s for s in units if (units[s] - 1) * len(steps[s]) > units[s] + incoming[s]]
        junction = {state: number for number, state in enumerate(junctions)}
        inside = {entry: number for number, entry in enumerate(entries, len(junctions))}
        arcs: list[tuple[int, int, int, float]] = []
        final = [0.0] * (len(junction) + len(inside))

        def leave(source: int, state: int, scale: float) -> None:
            for phone, (to, output, probability) in steps[state].items():
                if phone == EDGE:
                    final[source] = scale * probability
                elif to in junction:
                    arcs.append((source, junction[to], output, scale * probability * LEAVE))
                    arcs.append((source, inside[to, output], output, scale * probability * STAY))
                else:
                    arcs.append((source, inside[to, output], output, scale * probability))

        for state, source in junction.items():
            leave(source, state, 1)
        for (state, output), source in inside.items():
            arcs.append((source, source, output + 1, STAY))
            if state in junction:
                arcs.append((source, junction[state], output + 1, LEAVE))
            else:
                leave(source, state, LEAVE)
        return Acceptor.of(arcs, final)

    def numerator(self, words: Sequence[str]) -> Acceptor:
        """The denominator's paths that spell the words, each once and with its weight there."""
        phones, follows = _positions(self.pronounce(words))
        steps = self._steps
        arcs: list[tuple[int, int, int, float]] = []
        # A state: the positions that may come next, the phone LM's state, and the first output of the current unit.
        queue = [(follows[0], 0, -1)]
        numbers, final = {queue[0]: 0}, []
        for source, (positions, state, current) in enumerate(queue):
            final.append(0.0)
            if source:
                arcs.append((source, source, current + 1, STAY))
            onward: dict[int, tuple[int, ...]] = {}
            for position in positions:
                phone = phones[position]
                onward[phone] = tuple({*onward[phone], *follows[position]}) if phone in onward else follows[position]
            for phone, ahead in onward.items():
                if step := steps[state].get(phone):
                    weight = step[2] * LEAVE if source else step[2]
                    if phone == EDGE:
                        final[source] = weight
                        continue
                    if (key := (ahead, step[0], step[1])) not in numbers:
                        numbers[key] = len(queue)
                        queue.append(key)
                    arcs.append((source, numbers[key], step[1], weight))
        if not any(final):
            raise UserError(f"the supervision was made without the transcript {' '.join(words)!r}")
        return Acceptor.of(arcs, final)

    def min_frames(self, words: Sequence[str]) -> int:
        """The fewest output frames that the numerator accepts."""
        return sum(min(len(phones) for phones, _ in choices) for choices in self.pronounce(words))


def _positions(row: list[Choices]) -> tuple[list[int], list[tuple[int, ...]]]:
    """Number the phones of a row. Gives the phone at each position, and the positions that may follow it.

    Position 0 is the edge, both before the row and after it.
    """
    phones: list[int] = [EDGE]
    follows: list[tuple[int, ...]] = [()]
    ahead: tuple[int, ...] = (0,)
    for choices in reversed(row):
        firsts: tuple[int, ...] = ()
        for string, _ in choices:
            following = ahead
            for phone in reversed(string):
                follows.append(following)
                following = (len(phones),)
                phones.append(phone)
            firsts += following
        ahead = firsts
    follows[0] = ahead
    return phones, follows

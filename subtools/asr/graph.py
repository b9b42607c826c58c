"""Building the decoding graph, from network outputs to words: HCLG = HC o min(det(L o G))."""

import logging
import math
from collections import Counter
from pathlib import Path

import kaldifst
import numpy as np

from subtools.asr import arpa
from subtools.asr.biphones import Biphones
from subtools.asr.fsts import Fst, make_arcs, write_const
from subtools.asr.lang import EPSILON, Lang, format_symbols
from subtools.asr.search import FST, RECORD, WORDS, Record
from subtools.errors import UserError, some_of
from subtools.files import digest, locked, remove_partials, staged

logger = logging.getLogger(__name__)

Entry = tuple[int, float, tuple[int, ...]]  # A word's label, a cost, and phone labels from 1.


def make_graph(biphones: Biphones, lang: Lang, lm: Path, folder: Path) -> None:
    """Write HCLG.fst, words.txt and graph.json, unless they are up to date."""
    text = arpa.read_maybe_gzipped(lm)
    quiet = [unit for unit, phone in enumerate(biphones.phones) if phone == lang.options.silence_phone]
    silence = tuple(2 * unit + label for unit in quiet for label in (1, 2))
    record = Record(outputs=biphones.id, sources=digest(lang.id, text), silence=silence)
    if (folder / WORDS).exists() and not (folder / RECORD).exists():
        raise UserError(f"{folder}: holds a {WORDS} that this command did not write; choose another --out")
    with locked(folder / ".lock"):
        stored = Record.read(folder)
        if (stored.outputs, stored.sources) == (record.outputs, record.sources) and (folder / FST).exists():
            logger.info(f"{folder}: up to date")
            return
        graph, words = build(biphones, lang, text, lm)
        remove_partials(folder)
        with staged(folder / FST) as fst_file, staged(folder / WORDS) as words_file:
            write_const(graph, fst_file)
            words_file.write_text(format_symbols([EPSILON, *words]), encoding="utf-8")
            Record(complete=False).write(folder)  # While the two files are renamed.
        record.write(folder)
    logger.info(
        f"{folder}: {len(words)} words, {graph.num_states} states, {(folder / FST).stat().st_size / 1e6:.1f} MB"
    )


def build(biphones: Biphones, lang: Lang, lm: str, source: Path) -> tuple[kaldifst.StdVectorFst, list[str]]:
    """The graph, in which input label k stands for output k - 1, and its words from label 1."""
    labels = {phone: label for label, phone in enumerate(biphones.monophones, 1)}
    if lang.options.silence_probability and lang.options.silence_phone not in labels:
        raise UserError(f"the model was trained without the lang's silence phone {lang.options.silence_phone}")

    def sayable(word: str) -> list[tuple[float, tuple[int, ...]]]:
        variants = lang.pronounce(word).items() if len(word.split()) == 1 else ()
        return [(-math.log(p), tuple(map(labels.__getitem__, v))) for v, p in variants if labels.keys() >= set(v)]

    grammar, words, dropped = arpa.compile_grammar(lm, source, lambda word: bool(sayable(word)))
    _report(lang, source, words, dropped)
    entries = [(label, *variant) for label, word in enumerate(words, 1) for variant in sayable(word)]
    silence = labels.get(lang.options.silence_phone, 0)
    lexicon, symbols = lexicon_fst(entries, len(labels), silence, lang.options.silence_probability)
    graph = kaldifst.compose(lexicon, grammar)
    del grammar
    kaldifst.determinize_star(graph, use_log=True)
    kaldifst.minimize_encoded(graph)
    graph = kaldifst.compose(_topology(biphones, symbols), graph)
    if not graph.num_states:
        raise UserError(f"{source}: no sentence of the language model can be pronounced")
    return graph, words


def _report(lang: Lang, source: Path, words: list[str], dropped: list[str]) -> None:
    dropped = [word for word in dropped if word != lang.options.unknown_word and word.upper() != "<UNK>"]
    unknown = [word for word in dropped if not lang.pronounce(word)]
    untrained = [word for word in dropped if lang.pronounce(word)]
    reasons = {"are not in the lexicon": unknown, "have phones that the model was not trained on": untrained}
    faults = [f"{len(lost)} words {reason}: {some_of(lost)}" for reason, lost in reasons.items() if lost]
    if not set(words) - {lang.options.unknown_word}:
        raise UserError(f"{source}: {'; '.join(['no word can be recognised', *faults])}")
    for fault in faults:
        logger.warning(f"{source}: left out of the graph, {fault}")


def lexicon_fst(entries: list[Entry], phones: int, silence: int, probability: float) -> tuple[kaldifst.StdFst, int]:
    """L, and the number of its input symbols: the phones, #0 for back-off, and those that tell homophones apart."""
    backoff_word, backoff = entries[-1][0] + 1, phones + 1
    strings = [string for _, _, string in entries] + [(silence,)] * bool(probability)
    repeats, used = Counter(strings), Counter[tuple[int, ...]]()
    prefixes = {string[:length] for string in repeats for length in range(1, len(string))}

    def disambiguate(string: tuple[int, ...]) -> tuple[int, ...]:
        if repeats[string] == 1 and string not in prefixes:
            return string
        used[string] += 1
        return (*string, backoff + used[string])

    start, loop, pause = range(3)
    states = 3
    arcs = [(loop, backoff, backoff_word, 0.0, loop)]  # Source, input, output, cost, destination.
    endings = [(-math.log(1 - probability), loop), *([(-math.log(probability), pause)] if probability else [])]

    def add(source: int, word: int, cost: float, string: tuple[int, ...], ends: list[tuple[float, int]]) -> None:
        nonlocal states
        for symbol in string[:-1]:
            arcs.append((source, symbol, word, cost, states))
            source, word, cost, states = states, 0, 0.0, states + 1
        arcs.extend((source, string[-1], word, cost + extra, end) for extra, end in ends)

    add(start, 0, 0.0, (0,), endings)
    if probability:
        add(pause, 0, 0.0, disambiguate((silence,)), [(0.0, loop)])
    for word, cost, string in entries:
        add(loop, word, cost, disambiguate(string), endings)
    source, *columns = map(np.array, zip(*sorted(arcs, key=lambda arc: arc[2])))  # Composition wants output order.
    final = np.where(np.arange(states) == loop, 0, np.inf)
    return Fst.build(source, make_arcs(*columns), final).native(), backoff + max(used.values(), default=0)


def _topology(biphones: Biphones, symbols: int) -> kaldifst.StdFst:
    """HC, from frames to L's input symbols.

    State p remembers only that the last phone was p, and state `phones + 1 + u` is inside unit u, where it may stay.
    A disambiguation symbol takes no frame and forgets the unit, so that back-off states are not copied for each.
    """
    names = [EPSILON, *biphones.monophones]
    labels = {phone: label for label, phone in enumerate(names)}
    next_unit = np.tile(np.arange(len(names) - 1), (len(names), 1))  # By the last phone and the next.
    for left, phone in biphones.pairs:
        next_unit[labels[left], labels[phone] - 1] = biphones.unit(left, phone)
    last = np.array([*range(len(names)), *(labels[phone] for phone in biphones.phones)])
    states, units = np.arange(len(last)), np.arange(len(biphones.phones))
    loops = make_arcs(2 * units + 2, 0, 0, len(names) + units)
    onward = np.hstack(
        [
            make_arcs(2 * next_unit[last] + 1, np.arange(1, len(names)), 0, len(names) + next_unit[last]),
            make_arcs(0, np.arange(len(names), symbols + 1), 0, last[:, None]),
        ]
    )
    source = np.concatenate([len(names) + units, states.repeat(symbols)])
    return Fst.build(source, np.concatenate([loops, onward.ravel()]), np.zeros(len(states))).native()

"""Scoring trials, and score files: lines of `a b score`."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from subtools.data.columns import Block, Column, coded, read_blocks
from subtools.data.tables import numbered_lines, read_table
from subtools.data.trials import Trials
from subtools.errors import UserError, some_of
from subtools.files import staged
from subtools.speaker.backend import Backend
from subtools.speaker.embeddings import read_embeddings
from subtools.speaker.model import SpeakerModel
from subtools.speaker.plda import run_means

BLOCK = 4096  # Trials at a time.


def score_trials(
    model: SpeakerModel, backend: Backend, trials: Trials, enroll: Path, test: Path, spk2utt: Path | None = None
) -> np.ndarray:
    """With `spk2utt`, each enrolment is the mean of several utterances' embeddings."""
    names = trials.enroll.words
    table = read_table(spk2utt) if spk2utt else {name: name for name in names}
    if missing := [name for name in names if name not in table]:
        raise UserError(f"{spk2utt}: no line for {some_of(missing)}")
    groups = [dict.fromkeys(table[name].split()) for name in names]
    counts = np.array([len(utts) for utts in groups])
    enrolments = read_embeddings(model, enroll, [utt for utts in groups for utt in utts])
    tests = read_embeddings(model, test, trials.test.words)
    scorer = backend.scorer(run_means(enrolments, counts) if spk2utt else enrolments, counts, tests)
    del enrolments, tests
    scores = np.empty(len(trials.test.codes))
    for block in _blocks(trials):
        scores[block] = scorer(trials.enroll.codes[block], trials.test.codes[block])
    return scores


def _blocks(trials: Trials) -> Iterator[slice]:
    return (slice(first, first + BLOCK) for first in range(0, len(trials.test.codes), BLOCK))


def check_replaceable(path: Path) -> None:
    """Arguments in the wrong order must not cost a trial list, or any other file."""
    if path.is_file() and not path.is_relative_to("/dev"):
        with path.open("rb") as file:
            if (start := file.readline(10_000)) and not re.fullmatch(rb"\S+ \S+ -?\d+\.\d+\S*\s*", start):
                raise UserError(f"{path}: not a score file, so it is not replaced")


def write_scores(path: Path, trials: Trials, scores: np.ndarray) -> None:
    enroll, test = np.array(trials.enroll.words, object), np.array(trials.test.words, object)
    with staged(path) as partial, partial.open("w", encoding="utf-8") as file:
        for block in _blocks(trials):
            lines = np.column_stack([enroll[trials.enroll.codes[block]], test[trials.test.codes[block]], scores[block]])
            file.write("%s %s %.6f\n" * len(lines) % tuple(lines.ravel().tolist()))


def read_scores(path: Path, trials: Trials) -> np.ndarray:
    """A score for each trial. The file may be in any order, and may score other pairs too."""
    parts = []

    def ids() -> Iterator[list[list[str]]]:
        for block in read_blocks(path):
            parts.append(_values(path, block))
            yield block.columns[:2]

    enroll, test = coded(ids())
    values, pairs = np.concatenate(parts), enroll.codes.astype(np.int64) << 32 | test.codes
    wanted = _recoded(trials.enroll, enroll) << 32 | _recoded(trials.test, test)
    if np.array_equal(pairs, wanted):
        return values
    known, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    for line in np.flatnonzero(values != values[first][inverse]):
        raise UserError(f"{path}: two different scores for the trial {enroll.word(line)} {test.word(line)}")
    found = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    if missing := [f"{trials.enroll.word(at)} {trials.test.word(at)}" for at in np.flatnonzero(known[found] != wanted)]:
        raise UserError(f"{path}: no score for the trial {some_of(missing)}")
    return values[first[found]]


def _recoded(column: Column, like: Column) -> np.ndarray:
    """The codes that `like` has for the words of `column`, or -1."""
    codes = {word: code for code, word in enumerate(like.words)}
    return np.array([codes.get(word, -1) for word in column.words], np.int64)[column.codes]


def _values(path: Path, block: Block) -> np.ndarray:
    if len(block.columns) >= 3 and (values := _numbers(block.columns[2])) is not None:
        return values
    lines = numbered_lines(block.text, block.first_line)
    number, line = next(row for row in lines if _numbers(row[1].split()[2:3] or ["none"]) is None)
    raise UserError(f"{path}:{number}: expected `a b score` with a finite score, found {line}")


def _numbers(words: list[str]) -> np.ndarray | None:
    try:
        values = np.array(words, float)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None

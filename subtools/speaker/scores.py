"""Scoring trials, and score files: lines of `a b score`."""

from pathlib import Path

import numpy as np

from subtools.data.tables import numbered_lines
from subtools.data.trials import Trials, read_columns
from subtools.errors import UserError, examples
from subtools.files import read_text, staged
from subtools.speaker.backend import Backend
from subtools.speaker.embed import read_embeddings
from subtools.speaker.model import SpeakerModel

BLOCK = 2048  # Trials at a time, so that their embeddings stay in the cache.


def score(model: SpeakerModel, trials: Trials, enroll: Path, test: Path, path: Path) -> None:
    backend = Backend.load(model)

    def side(folder: Path, ids: list[str]) -> tuple[np.ndarray, np.ndarray]:
        rows = {key: row for row, key in enumerate(dict.fromkeys(ids))}
        return backend.transform(read_embeddings(model, folder, list(rows))), np.fromiter(map(rows.get, ids), np.int32)

    (left, left_rows), (right, right_rows) = side(enroll, trials.enroll), side(test, trials.test)
    with staged(path) as partial, partial.open("w", encoding="utf-8") as file:
        for first in range(0, len(left_rows), BLOCK):
            block = slice(first, first + BLOCK)
            scores = np.vecdot(left[left_rows[block]], right[right_rows[block]]).tolist()
            file.write("".join(map("%s %s %.6f\n".__mod__, zip(trials.enroll[block], trials.test[block], scores))))


def read_scores(path: Path, trials: Trials) -> np.ndarray:
    """A score for each trial. The file may be in any order, and may score other pairs too."""
    enroll, test, values = _read(path)
    if (enroll, test) == (trials.enroll, trials.test):
        return values
    by_pair: dict[tuple[str, str], float] = {}
    for pair, value in zip(zip(enroll, test), values.tolist()):
        if by_pair.setdefault(pair, value) != value:
            raise UserError(f"{path}: two different scores for the trial {' '.join(pair)}")
    pairs = list(zip(trials.enroll, trials.test))
    if missing := [" ".join(pair) for pair in pairs if pair not in by_pair]:
        raise UserError(f"{path}: no score for the trial {examples(missing)}")
    return np.array([by_pair[pair] for pair in pairs])


def _read(path: Path) -> tuple[list[str], list[str], np.ndarray]:
    columns = read_columns(path)
    if len(columns) >= 3 and (values := _numbers(columns[2])) is not None:
        return columns[0], columns[1], values
    lines = numbered_lines(read_text(path))
    number, line = next(row for row in lines if _numbers(row[1].split()[2:3] or ["none"]) is None)
    raise UserError(f"{path}:{number}: expected `a b score` with a finite score, found {line}")


def _numbers(words: list[str]) -> np.ndarray | None:
    try:
        values = np.array(words, float)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None

"""Trial lists: pairs of ids, perhaps with whether they are the same speaker."""

import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.data.columns import Column, coded, read_blocks
from subtools.data.directory import DataDir
from subtools.data.tables import group, numbered_lines
from subtools.errors import UserError
from subtools.files import read_text, staged

LABELS = {"target": True, "nontarget": False}
DIGITS = {"1": True, "0": False}
MAX_TRIALS = 50_000_000


class Trials(NamedTuple):
    enroll: Column
    test: Column
    is_target: np.ndarray | None


def read_trials(path: Path) -> Trials:
    """Kaldi's `a b target`, VoxCeleb's `1 a b`, `a b 1`, or plain `a b`."""
    columns = coded(block.columns for block in read_blocks(path))
    if len(columns) == 2:
        return Trials(columns[0], columns[1], None)
    if len(columns) == 3:
        for index, meanings in ((2, LABELS), (0, DIGITS), (2, DIGITS)):
            if all(label.lower() in meanings for label in columns[index].words):
                labels, codes = columns.pop(index)
                return Trials(columns[0], columns[1], np.array([meanings[label.lower()] for label in labels])[codes])
    lines = numbered_lines(read_text(path))
    number, line = next((row for row in lines if not _is_labelled(row[1].lower().split())), (1, "a mix of both"))
    raise UserError(f"{path}:{number}: expected `a b target|nontarget` or `1|0 a b`, found {line}")


def _is_labelled(words: list[str]) -> bool:
    return len(words) == 3 and (words[2] in LABELS or words[0] in DIGITS)


def write_trials(data: DataDir, path: Path, same: Sequence[str], at_most: int | None) -> int:
    """All unordered pairs of utterances that agree in the tables `same`, or a sample of them. Returns how many."""
    groups = list(group({utt: repr([_entry(data, name, utt) for name in same]) for utt in data.utterances}).values())
    total = sum(len(utts) * (len(utts) - 1) // 2 for utts in groups)
    count = min(total, at_most or total)
    if not 0 < count <= MAX_TRIALS:
        raise UserError(f"{data.path}: {count} pairs, but a list takes 1 to {MAX_TRIALS}; see --max-trials")
    pairs = (
        _sample(groups, total, count) if count < total else (p for g in groups for p in itertools.combinations(g, 2))
    )
    speakers = data.utt2spk
    with staged(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(f"{a} {b} {'target' if speakers[a] == speakers[b] else 'nontarget'}\n" for a, b in pairs)
    return count


def _entry(data: DataDir, name: str, utt: str) -> str:
    if (key := data.owner(utt, data.keyed_by(name))) not in data[name]:
        raise UserError(f"{data.path / name}: no line for {key}")
    return data[name][key]


def _sample(groups: list[list[str]], total: int, count: int) -> Iterator[tuple[str, str]]:
    """Number the pairs, and walk to the chosen numbers without listing the others."""
    rows = ((utts, first) for utts in groups for first in range(len(utts) - 1))
    end = 0
    for number in sorted(random.Random(0).sample(range(total), count)):
        while number >= end:
            utts, first = next(rows)
            end += len(utts) - 1 - first
        yield utts[first], utts[number - end]

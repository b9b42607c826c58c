"""What the report shows of recognition errors, from the alignments that `asr wer` writes."""

import heapq
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from subtools.data.tables import numbered_lines
from subtools.errors import UserError
from subtools.files import read_text

WORST = 10
Edit = tuple[str, str, str]  # C, S, I or D; what was said; what was heard.


class Aligned(NamedTuple):
    utt: str
    errors: int
    edits: list[Edit]


class WordDetails(NamedTuple):
    edits: Counter[Edit]
    utterances: int
    wrong_utterances: int
    worst: list[Aligned]

    @classmethod
    def read(cls, path: Path) -> Self:
        edits: Counter[Edit] = Counter()
        utterances = wrong = 0
        worst: list[Aligned] = []
        for aligned in _read_alignments(path):
            edits.update(aligned.edits)
            utterances += 1
            if aligned.errors:
                wrong += 1
                worst = heapq.nlargest(WORST, [*worst, aligned], key=lambda one: one.errors)
        if not (details := cls(edits, utterances, wrong, worst)).total("CSD"):
            raise UserError(f"{path}: holds no reference words")
        return details

    @property
    def size(self) -> int:
        return self.utterances

    def total(self, operations: str) -> int:
        return sum(count for edit, count in self.edits.items() if edit[0] in operations)

    def share(self, operations: str) -> float:
        """In percent of the references' length."""
        return 100 * self.total(operations) / self.total("CSD")

    def commonest(self, operation: str) -> list[tuple[Edit, int]]:
        return Counter({edit: count for edit, count in self.edits.items() if edit[0] == operation}).most_common(WORST)


def _read_alignments(path: Path) -> Iterator[Aligned]:
    lines = list(numbered_lines(read_text(path)))
    for first in range(0, len(lines), 4):
        rows = [line.split() for _, line in lines[first : first + 4]]
        heads = [[rows[0][0], kind] for kind in ("ref", "hyp", "op", "#csid")]
        if [row[:2] for row in rows] != heads or len({len(row) for row in rows[:3]}) > 1:
            raise UserError(f"{path}:{lines[first][0]}: expected an utterance's ref, hyp, op and #csid lines")
        said, heard, operations = (row[2:] for row in rows[:3])
        yield Aligned(rows[0][0], len(operations) - operations.count("C"), list(zip(operations, said, heard)))

"""Files of many millions of lines with the same number of words on each, read a block at a time."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.data.tables import numbered_lines
from subtools.errors import UserError
from subtools.files import decode

BLOCK_BYTES = 1 << 16  # So that a block's words stay in the cache.
END = "\0"  # Marks the end of a line among the words. `decode` lets none through.


class Block(NamedTuple):
    first_line: int
    text: str
    columns: list[list[str]]


class Column(NamedTuple):
    words: list[str]  # Each once.
    codes: np.ndarray  # For each line, an index into `words`.

    def word(self, line: int | np.integer) -> str:
        return self.words[self.codes[line]]


def read_blocks(path: Path) -> Iterator[Block]:
    first, line = list[str](), 1
    with path.open("rb") as file:
        while content := file.read(BLOCK_BYTES) + file.readline():
            text = decode(content, path, line)
            if text.strip():
                width = len(first := first or text.lstrip().partition("\n")[0].split())
                columns = _split(text, width) or _split("\n".join(row for _, row in numbered_lines(text)), width)
                if not columns:
                    sizes = ((number, len(row.split())) for number, row in numbered_lines(text, line))
                    number, size = next(row for row in sizes if row[1] != width)
                    raise UserError(
                        f"{path}:{number}: {size} fields, but the first line has {width}: {' '.join(first)[:80]}"
                    )
                yield Block(line, text, columns)
            line += text.count("\n")
    if not first:
        raise UserError(f"{path}: empty file")


def _split(text: str, width: int) -> list[list[str]] | None:
    """None if a line is blank or has another width."""
    text = text.rstrip() + "\n"
    words, lines = text.replace("\n", f" {END} ").split(), text.count("\n")
    *columns, ends = (words[column :: width + 1] for column in range(width + 1))
    return columns if ends.count(END) == len(ends) == lines else None


def coded(blocks: Iterable[list[list[str]]]) -> list[Column]:
    """Whole columns from those of the blocks, at four bytes a word."""
    known: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(itertools.count().__next__))
    parts = defaultdict(list)
    for columns in blocks:
        for index, words in enumerate(columns):
            parts[index].append(np.fromiter(map(known[index].__getitem__, words), np.int32, len(words)))
    return [Column(list(words), np.concatenate(parts.pop(index))) for index, words in known.items()]

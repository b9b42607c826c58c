"""Matrices of any length in bounded memory: arrays while they are small, and on disk beyond that."""

import itertools
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

MOST_IN_MEMORY = 1 << 17  # Rows: 22 minutes of frames.
BLOCK = 8192


class Rows(Protocol):
    """What a (time, dim) float32 array and its stand-ins on disk have in common."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


def blocks(matrix: Rows) -> Iterator[np.ndarray]:
    return (matrix[first : first + BLOCK] for first in range(0, len(matrix), BLOCK))


def checksum(matrix: Rows) -> int:
    value = 0
    for block in blocks(matrix):
        value = zlib.crc32(block.tobytes(), value)
    return value


def gather(pieces: Iterable[np.ndarray], dim: int) -> Rows:
    """Concatenate."""
    pieces, held, count = iter(pieces), [], 0
    for piece in filter(len, pieces):
        held.append(piece)
        if (count := count + len(piece)) > MOST_IN_MEMORY:
            return _Spool(itertools.chain(held, pieces), dim)
    return held[0] if len(held) == 1 else np.concatenate([np.zeros((0, dim), np.float32), *held])


class _Spool:
    def __init__(self, pieces: Iterable[np.ndarray], dim: int) -> None:
        self._file, self._dim = tempfile.TemporaryFile(), dim  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._length = sum(self._file.write(piece.astype(np.float32).tobytes()) for piece in pieces) // (4 * dim)
        self._file.flush()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self._length)
        self._file.seek(4 * self._dim * start)
        return np.fromfile(self._file, np.float32, (stop - start) * self._dim).reshape(-1, self._dim)

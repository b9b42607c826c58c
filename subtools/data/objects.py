"""Kaldi's binary model files: tokens such as `<DiagGMM>`, with numbers, vectors and matrices between them."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from subtools.data.matrices import BINARY
from subtools.errors import UserError, located

LONGEST_TOKEN = 256
PRECISIONS: dict[str, np.dtype] = {"F": np.dtype("<f4"), "D": np.dtype("<f8")}


class Packed(np.ndarray):
    """Marks a symmetric matrix, as in `matrix.view(Packed)`, so that only its lower triangle is written."""


def encode_object(*items: str | int | float | np.ndarray) -> bytes:
    """The content of a file. Strings are tokens, floats are doubles, and arrays keep their precision."""
    pieces = [BINARY]
    for item in items:
        if isinstance(item, str):
            pieces.append(f"{item} ".encode())
        elif isinstance(item, np.ndarray):
            letter = "F" if item.dtype == np.float32 else "D"
            kind, sizes, values = "VM"[item.ndim - 1], item.shape, item
            if isinstance(item, Packed):
                kind, sizes, values = "P", item.shape[:1], item[np.tri(len(item), dtype=bool)]
            header = f"{letter}{kind} ".encode() + b"".join(struct.pack("<bi", 4, size) for size in sizes)
            pieces += [header, values.astype(PRECISIONS[letter]).tobytes()]
        else:
            pieces.append(struct.pack("<bi", 4, item) if isinstance(item, int) else struct.pack("<bd", 8, item))
    return b"".join(pieces)


class ObjectReader:
    """Takes a file's items in order. The format does not say which kind comes next; the caller knows."""

    def __init__(self, content: bytes) -> None:
        self._content, self._position = memoryview(content), 0
        if self._take(len(BINARY)) != BINARY:
            raise UserError("not in Kaldi's binary format; if it is text, copy it with Kaldi's --binary=true")

    def token(self) -> str:
        ahead = bytes(self._content[self._position : self._position + LONGEST_TOKEN])
        return bytes(self._take(len(ahead.partition(b" ")[0]) + 1)[:-1]).decode("latin-1")

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if (found := self.token()) != token:
                raise UserError(f"expected {token}, found {found[:24]!a}")

    def integer(self) -> int:
        return int(self._number({4: "<i"}))

    def real(self) -> float:
        return self._number({4: "<f", 8: "<d"})

    def vector(self) -> np.ndarray:
        return self._array("V")

    def matrix(self) -> np.ndarray:
        return self._array("M")

    def symmetric(self) -> np.ndarray:
        """A packed matrix, made whole."""
        triangle = self._array("P")
        size = math.isqrt(2 * len(triangle))
        matrix, lower = np.empty((size, size), triangle.dtype), np.tri(size, dtype=bool)
        matrix[lower] = matrix.T[lower] = triangle
        return matrix

    def _array(self, kind: str) -> np.ndarray:
        if (token := self.token()) not in ("F" + kind, "D" + kind):
            raise UserError(f"expected F{kind} or D{kind}, found {token[:24]!a}")
        shape = [self.integer() for _ in range(2 if kind == "M" else 1)]
        if min(shape) < 0:
            raise UserError("damaged header: a negative size")
        if kind == "P":
            shape = [shape[0] * (shape[0] + 1) // 2]
        dtype = PRECISIONS[token[0]]
        array = np.frombuffer(self._take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        if not np.isfinite(array).all():
            raise UserError("the values include NaN or infinity")
        return array

    def _number(self, formats: dict[int, str]) -> float:
        if (size := self._take(1)[0]) not in formats:
            raise UserError(f"damaged: expected a number at byte {self._position - 1}")
        if not math.isfinite(number := struct.unpack(formats[size], self._take(size))[0]):
            raise UserError("the values include NaN or infinity")
        return number

    def _take(self, count: int) -> memoryview:
        start, self._position = self._position, self._position + count
        if self._position > len(self._content):
            raise UserError(f"truncated: it has {len(self._content)} bytes, and needs at least {self._position}")
        return self._content[start : self._position]


@contextmanager
def open_object(path: Path) -> Iterator[ObjectReader]:
    """Errors raised inside name the file."""
    content = path.read_bytes()
    with located(path):
        yield ObjectReader(content)

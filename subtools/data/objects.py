"""Kaldi's model files, binary or text: tokens such as `<DiagGMM>`, with numbers and arrays between them."""

import codecs
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from subtools.data.matrices import BINARY, finite, parse_numbers
from subtools.errors import UserError, located

LONGEST_TOKEN = 256
WORD = re.compile(rb"\s*+(\S{1,%d})" % LONGEST_TOKEN)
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

    def __init__(self, content: bytes, start: int) -> None:
        self._content, self._position = content, start

    def token(self) -> str:
        return bytes(self._take(len(self._ahead(LONGEST_TOKEN).partition(b" ")[0]) + 1)[:-1]).decode("latin-1")

    def line(self) -> str:
        """The rest of this line. Even a binary network starts with lines of text."""
        return self._until(b"\n").decode("latin-1").strip()

    def skip_values(self) -> None:
        """Go on to the next `<token>`, past anything but a list of integers."""
        while (ahead := self._ahead(2))[:1] != b"<":
            if ahead in (b"FV", b"DV", b"FM", b"DM"):
                self._array(chr(ahead[1]))
            elif (size := self._take(1)[0]) in (4, 8):
                self._take(size)
            elif size not in b"TF":
                raise UserError(f"damaged: expected a value at byte {self._position - 1}")

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if (found := self.token()) != token:
                raise UserError(f"expected {token}, found {found[:24]!a}")

    def integer(self) -> int:
        return int(self._number({4: "<i"}))

    def integers(self) -> np.ndarray:
        if (count := self.integer()) < 0:
            raise UserError("damaged header: a negative size")
        return np.frombuffer(self._take(4 * count), "<i4")

    def real(self) -> float:
        return self._number({4: "<f", 8: "<d"})

    def vector(self) -> np.ndarray:
        return self._array("V")

    def matrix(self) -> np.ndarray:
        return self._array("M")

    def symmetric(self) -> np.ndarray:
        """A packed matrix, made whole."""
        triangle = self._array("P")
        if (size := math.isqrt(2 * len(triangle))) * (size + 1) != 2 * len(triangle):
            raise UserError(f"{len(triangle)} numbers make no triangle")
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
        return finite(np.frombuffer(self._take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape))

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
        return memoryview(self._content)[start : self._position]

    def _ahead(self, count: int) -> bytes:
        return self._content[self._position : self._position + count]

    def _until(self, mark: bytes) -> bytes:
        if (end := self._content.find(mark, self._position)) < 0:
            raise UserError(f"truncated: no {mark.decode()!a} follows byte {self._position}")
        return bytes(self._take(end + 1 - self._position)[:-1])


class TextReader(ObjectReader):
    """What Kaldi writes with --binary=false."""

    def token(self) -> str:
        if not (match := WORD.match(self._content, self._position)):
            raise UserError(f"truncated: it ends after {len(self._content)} bytes")
        self._position = match.end()
        return match[1].decode("latin-1")

    def skip_values(self) -> None:
        self._until(b"<")
        self._position -= 1

    def integer(self) -> int:
        return int(_parse([self.token()], np.int32)[0])

    def integers(self) -> np.ndarray:
        self.expect("[")
        return _parse(self._until(b"]").split(), np.int32)

    def real(self) -> float:
        return float(_parse([self.token()], float)[0])

    def _array(self, kind: str) -> np.ndarray:
        self.expect("[")
        return finite(parse_numbers(self._until(b"]"), by_lines=kind == "M"))


def _parse(words: list[bytes] | list[str], kind: type) -> np.ndarray:
    convert = float if kind is float else int
    try:
        return finite(np.fromiter(map(convert, words), kind))
    except (ValueError, OverflowError) as error:
        raise UserError(f"expected a number: {str(error)[:80]}") from None


@contextmanager
def open_object(path: Path) -> Iterator[ObjectReader]:
    """Errors raised inside name the file."""
    content = path.read_bytes()
    with located(path):
        if content.startswith(BINARY):
            yield ObjectReader(content, len(BINARY))
        elif BINARY.startswith(content):
            raise UserError(f"truncated: it has {len(content)} bytes")
        else:
            yield TextReader(content, len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8))

"""One Kaldi matrix or vector in a stream, binary or text. kaldiio does the work, behind the checks that it lacks."""

import io
import os
import struct
from typing import IO

import numpy as np
from kaldiio import matio

from subtools.errors import UserError

BINARY = b"\0B"
PIECE = 1 << 24  # Bytes asked for at a time, so that a lying header cannot make us allocate what it claims.
MAX_TEXT = 1 << 30
FLOAT_MATRICES: dict[bytes, np.dtype] = {b"FM ": np.dtype("<f4"), b"DM ": np.dtype("<f8")}
ALL = slice(None)


class Exact:
    """A stream that gives as many bytes as were asked for, or fails. `prefix` was already taken from it."""

    def __init__(self, stream: IO[bytes], prefix: bytes = b"") -> None:
        self.stream, self.prefix = stream, prefix

    def read(self, count: int) -> bytes:
        if count < 0:
            raise UserError("damaged header: a negative size")
        pieces, self.prefix = [self.prefix[:count]], self.prefix[count:]
        missing = count - len(pieces[0])
        while missing:
            if not (piece := self.stream.read(min(missing, PIECE))):
                raise UserError(f"truncated: {count} bytes were expected, but only {count - missing} follow")
            pieces.append(piece)
            missing -= len(piece)
        return b"".join(filter(None, pieces))


def read_array(stream: IO[bytes], rows: slice = ALL) -> np.ndarray:
    """Read the next object. With `rows`, the stream must be seekable, and only those rows are read."""
    start = Exact(stream).read(2)
    if start == BINARY:
        array = _read_binary(stream, rows)
    else:
        array = _read_text(stream, start)
        array = array[_within(rows, len(array))]
    return finite(array)


def read_shape(stream: IO[bytes]) -> tuple[int, ...]:
    """The next object's shape, from its header where it has one. The stream must be a file."""
    start = stream.tell()
    header = stream.read(21)
    if header[:5] == BINARY + b"CM " and len(header) == 21:
        rows, dim = struct.unpack_from("<ii", header, 13)
        if min(rows, dim) >= 0 and start + 21 + dim * (8 + rows) <= os.fstat(stream.fileno()).st_size:
            return rows, dim
    stream.seek(start)
    return read_array(stream).shape


def write_array(stream: IO[bytes], array: np.ndarray, compress: bool = False, text: bool = False) -> None:
    if text:
        matio.write_array_ascii(stream, array, ".7g" if array.dtype == np.float32 else ".15g")
    elif compress and len(array) > 8:
        from subtools.data import compression

        stream.writelines([BINARY + b"CM ", *compression.compress(array)])  # type: ignore[list-item]
    else:
        matio.write_array(stream, array)


def _within(rows: slice, count: int) -> slice:
    """Like Kaldi, allow a range to end up to three rows late, which rounded segment times cause."""
    start, stop = rows.start or 0, count if rows.stop is None else rows.stop
    if rows != ALL and not (start < min(stop, count) and stop <= count + 3):
        raise UserError(f"rows {start} to {stop - 1} were asked for, but there are {count}")
    return slice(start, min(stop, count))


def _read_binary(stream: IO[bytes], rows: slice) -> np.ndarray:
    exact = Exact(stream)
    kind = exact.read(3)
    if kind == b"CM ":
        return _read_compressed(stream, rows)
    if kind in FLOAT_MATRICES:
        _, count, _, dim = struct.unpack("<bibi", exact.read(10))
        _check_shape(count, dim)
        rows, row_bytes = _within(rows, count), dim * FLOAT_MATRICES[kind].itemsize
        if rows.start:
            stream.seek(rows.start * row_bytes, io.SEEK_CUR)
        count = rows.stop - rows.start
        return np.frombuffer(exact.read(count * row_bytes), FLOAT_MATRICES[kind]).reshape(count, dim)
    if kind not in (b"FV ", b"DV ", b"CM2", b"CM3"):
        raise UserError(f"expected a matrix or a vector of floats, found {kind!r}")
    try:
        array = matio.read_matrix_or_vector(Exact(stream, BINARY + kind))
    except (AssertionError, ValueError):
        raise UserError("damaged header") from None
    return array[_within(rows, len(array))].astype(np.float64 if kind == b"DV " else np.float32, copy=False)


def _check_shape(count: int, dim: int) -> None:
    if min(count, dim) < 0 or (count == 0) != (dim == 0):
        raise UserError(f"damaged header: {count} rows and {dim} columns")


def _read_compressed(stream: IO[bytes], rows: slice) -> np.ndarray:
    from subtools.data.compression import decode

    exact = Exact(stream)
    low, span, count, dim = struct.unpack("<ffii", exact.read(16))
    _check_shape(count, dim)
    if not abs(low) + abs(span) < 1e37:
        raise UserError("the values include NaN or infinity")
    headers = np.frombuffer(exact.read(8 * dim), "<u2").reshape(dim, 4)
    rows = _within(rows, count)
    wanted = rows.stop - rows.start
    if count - wanted < 4096:  # A read for each column pays only where it skips whole pages.
        codes = np.frombuffer(exact.read(dim * count), np.uint8).reshape(dim, count)
        return decode(codes, low, span, headers, rows.start, rows.stop).T
    first, pieces = stream.tell() + rows.start, []
    for column in range(dim):
        stream.seek(first + column * count)
        pieces.append(exact.read(wanted))
    return decode(np.frombuffer(b"".join(pieces), np.uint8).reshape(dim, wanted), low, span, headers, 0, wanted).T


def _read_text(stream: IO[bytes], start: bytes) -> np.ndarray:
    """`[ 1 2 ]` is a vector; with a line break inside, a matrix."""
    text = bytearray(start + stream.readline(MAX_TEXT))
    if text.startswith(b"PKL"):
        raise UserError("a pickled entry, which could run any code, is never loaded")
    if not text.lstrip().startswith(b"["):
        raise UserError(f"expected a Kaldi matrix or vector, found {bytes(text[:12])!r}; is the offset right?")
    line = bytes(text)
    while b"]" not in line:
        if not (line := stream.readline(MAX_TEXT)) or len(text) > MAX_TEXT:
            raise UserError("truncated: a text matrix has no closing bracket")
        text += line
    body = bytes(text.partition(b"[")[2].partition(b"]")[0])
    return parse_numbers(body, by_lines=b"\n" in body)


def parse_numbers(text: bytes, by_lines: bool) -> np.ndarray:
    """A matrix with a row for each line that is not blank, or else a vector."""
    try:
        rows = [np.array(line.split(), float) for line in (text.splitlines() if by_lines else [text])]
    except ValueError as error:
        raise UserError(f"expected a number: {str(error)[:80]}") from None
    if not by_lines:
        return rows[0]
    if len(set(map(len, rows := list(filter(len, rows))))) > 1:
        raise UserError("a text matrix has rows of unequal length")
    return np.array(rows) if rows else np.zeros((0, 0))


def finite(array: np.ndarray) -> np.ndarray:
    if not np.isfinite(array).all():
        raise UserError("the values include NaN or infinity")
    return array

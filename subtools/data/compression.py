"""Kaldi's one-byte feature compression, "CM". It costs kaldiio more time than computing the features does.

The layout is a header (minimum, range, rows, columns), four 16-bit quantiles for each column, then the bytes
column by column. Bytes 0, 64, 192 and 255 stand for the quantiles, and those between are evenly spaced.
"""

import struct

import numpy as np

from subtools.kernels import kernel

f32 = np.float32
SORTED_AT_ONCE = 1 << 20  # Values; this bounds the memory that a long recording needs.


def compress(matrix: np.ndarray) -> list[bytes | np.ndarray]:
    """The pieces to write after "CM ", for a finite matrix of at least five rows."""
    rows, dim = matrix.shape
    columns = matrix.T.astype(f32, copy=False)
    ranks = [0, rows // 4, 3 * (rows // 4), rows - 1]
    step = max(1, SORTED_AT_ONCE // rows)
    quantiles = np.empty((dim, 4), f32)
    for first in range(0, dim, step):
        ordered = columns[first : first + step].copy()
        ordered.sort()
        quantiles[first : first + step] = ordered.take(ranks, axis=1)
    low, span, headers = _headers(quantiles)
    codes = np.empty((dim, rows), np.uint8)
    for first in range(0, dim, step):
        part = slice(first, first + step)
        _encode(np.ascontiguousarray(columns[part]), low, span, headers[part], codes[part])
    return [struct.pack("<ffii", low, span, rows, dim), headers, codes]


@kernel
def _headers(quantiles: np.ndarray) -> tuple[float, float, np.ndarray]:
    low = high = quantiles[0, 0]
    for column in quantiles:
        low, high = min(low, column[0]), max(high, column[3])
    span = high - low if high > low else f32(1) + abs(low)
    headers = np.empty(quantiles.shape, np.uint16)
    for column in range(len(quantiles)):
        level = -1
        for i in range(4):  # The four must rise strictly.
            level = min(max(int((quantiles[column, i] - low) / span * 65535 + 0.499), level + 1), 65532 + i)
            headers[column, i] = level
    return low, span, headers


@kernel
def _levels(low: float, span: float, header: np.ndarray) -> tuple[f32, f32, f32, f32]:
    unit = span / 65535
    return (
        f32(low + unit * header[0]),
        f32(low + unit * header[1]),
        f32(low + unit * header[2]),
        f32(low + unit * header[3]),
    )


@kernel
def _encode(columns: np.ndarray, low: float, span: float, headers: np.ndarray, codes: np.ndarray) -> None:
    tiny = f32(1e-30)
    for column in range(len(columns)):
        p0, p25, p75, p100 = _levels(low, span, headers[column])
        lower, middle, upper = (
            f32(64) / max(p25 - p0, tiny),
            f32(128) / max(p75 - p25, tiny),
            f32(63) / max(p100 - p75, tiny),
        )
        for row in range(columns.shape[1]):
            value = columns[column, row]
            code = (min(max(value, p0), p25) - p0) * lower
            code += (min(max(value, p25), p75) - p25) * middle
            code += (min(max(value, p75), p100) - p75) * upper
            codes[column, row] = np.int32(code + f32(0.5))


@kernel
def decode(codes: np.ndarray, low: float, span: float, headers: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Rows `start` to `stop`, as (dim, time), from (dim, all rows) bytes."""
    columns = np.empty((len(codes), stop - start), f32)
    for column in range(len(codes)):
        p0, p25, p75, p100 = _levels(low, span, headers[column])
        lower, middle, upper = (p25 - p0) / f32(64), (p75 - p25) / f32(128), (p100 - p75) / f32(63)
        source, target = codes[column][start:stop], columns[column]
        for row in range(stop - start):
            code = f32(source[row])
            value = p0 + min(code, f32(64)) * lower
            value += (min(max(code, f32(64)), f32(192)) - f32(64)) * middle
            target[row] = value + (max(code, f32(192)) - f32(192)) * upper
    return columns

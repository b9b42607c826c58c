"""Reading very many vectors of one dimension from the archives that a script file names."""

import os
import struct
from collections.abc import Callable, Sequence

import numpy as np

from subtools.data.archives import Location
from subtools.data.audio import split_offset
from subtools.errors import UserError, located


def load_vectors(keys: Sequence[str], entries: Sequence[str], dim: int, check: Callable[[str], object]) -> np.ndarray:
    """(entries, dim) float32. Each archive is opened once, after `check` has seen its path."""
    vectors, is_read = np.zeros((len(entries), dim), np.float32), np.zeros(len(entries), bool)
    header = b"\0BFV \4" + struct.pack("<i", dim)
    places: dict[str, list[tuple[int, int]]] = {}
    for row, entry in enumerate(entries):
        path, offset = split_offset(entry)
        places.setdefault(path, []).append((offset, row))
    for path, rows in places.items():
        with located(keys[rows[0][1]]):
            check(path := Location.parse(path).path)
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                for offset, row in sorted(rows):
                    content = os.pread(file.fileno(), len(header) + 4 * dim, offset)
                    if content.startswith(header) and len(content) == len(header) + 4 * dim:
                        vectors[row], is_read[row] = np.frombuffer(content, "<f4", dim, len(header)), True
    # Text, double precision and faults go through the general reader, which is ten times as slow.
    for other in np.flatnonzero(~is_read | ~np.isfinite(vectors.sum(axis=1))).tolist():
        with located(keys[other]):
            if (vector := Location.parse(entries[other]).load()).shape != (dim,):
                raise UserError(f"shape {vector.shape}, but vectors of dimension {dim} are expected")
        vectors[other] = vector
    return vectors

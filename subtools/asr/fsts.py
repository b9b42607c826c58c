"""OpenFst's transducers as arrays. kaldifst reaches arcs only one at a time, so they travel through const files."""

import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

import kaldifst
import numpy as np
from numpy.typing import ArrayLike

from subtools.errors import UserError

STATE = np.dtype([("final", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("no_input", "<u4"), ("no_output", "<u4")])
ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("destination", "<i4")])


def _signature(kind: bytes) -> bytes:
    return struct.pack(f"<ii{len(kind)}si8s", 2125659606, len(kind), kind, 8, b"standard")


CONST, VECTOR = _signature(b"const"), _signature(b"vector")
HEADER = struct.Struct("<iiQqqq")  # Version, flags, properties, start, states, arcs.
PLAIN = (2, 0)  # The version and flags of a file without padding or symbol tables.
HAS_SYMBOLS, IS_ALIGNED = 1 | 2, 4  # Flags. There is one for the inputs' table, and one for the outputs'.
ALIGNMENT = 16
EXPANDED = 1  # The one property that holds for any FST in a file.


@dataclass(frozen=True)
class Fst:
    """Costs are negative logs. Label 0 is epsilon."""

    start: int
    states: np.ndarray  # STATE
    arcs: np.ndarray  # ARC, in the order of their sources.

    @classmethod
    def build(cls, source: ArrayLike, arcs: np.ndarray, final: ArrayLike) -> Self:
        """Starts in state 0. A state that is not final has an infinite cost."""
        source = np.asarray(source)
        states = np.zeros(np.shape(final), STATE)
        states["final"], states["arcs"] = final, np.bincount(source, minlength=len(states))
        states["first"] = np.cumsum(states["arcs"]) - states["arcs"]
        states["no_input"] = np.bincount(source[arcs["input"] == 0], minlength=len(states))
        states["no_output"] = np.bincount(source[arcs["output"] == 0], minlength=len(states))
        return cls(0, states, arcs[np.argsort(source, kind="stable")])

    @classmethod
    def read(cls, path: Path) -> Self:
        """A vector or const FST with standard arcs, checked so that a search cannot leave it."""
        with path.open("rb") as file:
            head = file.read(len(VECTOR) + HEADER.size)
            if not (signature := next((known for known in (CONST, VECTOR) if head.startswith(known)), None)):
                raise UserError(f"{path}: not a binary OpenFst file of type vector or const with standard arcs")
            try:  # OpenFst's own reader believes any size, and any arc.
                version, flags, _, start, states, arcs = HEADER.unpack_from(head, len(signature))
                if start < 0:
                    raise UserError(f"{path}: the FST is empty")
                file.seek(len(signature) + HEADER.size)
                for _ in range((flags & HAS_SYMBOLS).bit_count()):
                    _skip_symbols(file)
                if signature == VECTOR:
                    fst = replace(cls.build(*_read_vector(file, states)), start=start)
                else:
                    unit = ALIGNMENT if version == 1 or flags & IS_ALIGNED else 1
                    fst = cls(start, _read_array(file, STATE, states, unit), _read_array(file, ARC, arcs, unit))
                if fst._is_sound():
                    return fst
            except (struct.error, IndexError, EOFError):
                pass
        raise UserError(f"{path}: the FST is truncated or damaged")

    def _is_sound(self) -> bool:
        ends = self.states["arcs"].cumsum(dtype=np.int64)
        return bool(
            self.start < len(self.states)
            and ends[-1] == len(self.arcs)
            and np.array_equal(self.states["first"], ends - self.states["arcs"])
            and self.arcs["destination"].view("<u4").max(initial=0) < len(self.states)
            and np.minimum(self.arcs["cost"].min(initial=0), self.states["final"].min()) > -np.inf  # Nor NaN.
        )

    @classmethod
    def of(cls, fst: kaldifst.StdFst) -> Self:
        with _temporary() as (path, _):
            write_const(fst, path)
            return cls.read(path)

    def native(self) -> kaldifst.StdConstFst:
        with _temporary() as (path, file):
            file.write(CONST + HEADER.pack(*PLAIN, EXPANDED, self.start, len(self.states), len(self.arcs)))
            file.write(self.states.data)
            file.write(self.arcs.data)
            file.flush()
            return kaldifst.StdConstFst.read(str(path))

    def has_endless_loop(self) -> bool:
        """Whether arcs without input form a loop with a negative cost in it, which a search may go round for ever."""
        places = np.flatnonzero(self.arcs["input"] == 0)
        arcs, sources = self.arcs[places], self.states["first"].searchsorted(places, "right") - 1
        while (arcs["cost"] < 0).any():
            kept = np.isin(arcs["destination"], sources) & np.isin(sources, arcs["destination"])
            if kept.all():
                return True
            arcs, sources = arcs[kept], sources[kept]
        return False

    def with_penalty(self, penalty: float) -> Self:
        """Each output symbol costs this much more."""
        arcs = self.arcs.copy()
        arcs["cost"][arcs["output"] != 0] += penalty
        return replace(self, arcs=arcs)


def _read_array(file: BinaryIO, dtype: np.dtype, count: int, alignment: int = 1) -> np.ndarray:
    start = file.seek(-file.tell() % alignment, os.SEEK_CUR)
    if not 0 <= count * dtype.itemsize <= os.fstat(file.fileno()).st_size - start:
        raise EOFError
    return np.fromfile(file, dtype, count)


def _skip_symbols(file: BinaryIO) -> None:
    """A magic number, a name, the next free label and a count; then that many symbols, each with its label."""
    _, length = struct.unpack("<iI", file.read(8))
    file.seek(length, os.SEEK_CUR)
    for _ in range(struct.unpack("<qq", file.read(16))[1]):
        file.seek(struct.unpack("<I", file.read(4))[0] + 8, os.SEEK_CUR)


def _read_vector(file: BinaryIO, states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `build`. Each state is a final cost, an eight-byte count, and that many arcs."""
    words, ends = np.fromfile(file, np.uint32), [0]
    counts = words.data
    for _ in range(states):
        ends.append(ends[-1] + 3 + 4 * counts[ends[-1] + 1])
    if ends[-1] > len(words):
        raise EOFError
    starts = np.array(ends[:-1], np.int64)
    arcs = np.delete(words[: ends[-1]], starts[:, None] + np.arange(3)).view(ARC)
    return np.repeat(np.arange(len(starts)), words[starts + 1]), arcs, words[starts].view("<f4")


def make_arcs(input: ArrayLike, output: ArrayLike, cost: ArrayLike, destination: ArrayLike) -> np.ndarray:
    """The arguments are broadcast."""
    arcs = np.empty(np.broadcast(input, output, cost, destination).shape, ARC)
    arcs["input"], arcs["output"], arcs["cost"], arcs["destination"] = input, output, cost, destination
    return arcs


def write_const(fst: kaldifst.StdFst, path: Path) -> None:
    if not kaldifst.StdConstFst(fst).write(str(path)):
        raise UserError(f"{path}: could not be written; is the disk full?")


@contextmanager
def _temporary() -> Iterator[tuple[Path, BinaryIO]]:
    with tempfile.TemporaryDirectory() as folder, (path := Path(folder, "fst")).open("wb") as file:
        yield path, file

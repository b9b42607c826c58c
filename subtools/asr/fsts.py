"""OpenFst's transducers as arrays. kaldifst reaches arcs only one at a time, so they travel through const files."""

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
        damaged = UserError(f"{path}: the FST is truncated or damaged")
        with path.open("rb") as file:
            head = file.read(len(VECTOR) + HEADER.size)
            if not (signature := next((known for known in (CONST, VECTOR) if head.startswith(known)), None)):
                raise UserError(f"{path}: not a binary OpenFst file of type vector or const with standard arcs")
            if len(head) < len(signature) + HEADER.size:
                raise damaged
            version, flags, _, start, states, arcs = HEADER.unpack_from(head, len(signature))
            size = path.stat().st_size - file.seek(len(signature) + HEADER.size)
            if start < 0:
                raise UserError(f"{path}: the FST is empty")
            if 12 * states + ARC.itemsize * arcs > size:  # A vector FST's states take 12 bytes each.
                raise damaged
            if signature == VECTOR or (version, flags) != PLAIN:
                if (loaded := kaldifst.StdFst.read(str(path))) is None:
                    raise damaged
                return cls.of(loaded)
            if min(states - start - 1, arcs) < 0 or STATE.itemsize * states + ARC.itemsize * arcs > size:
                raise damaged
            fst = cls(start, np.fromfile(file, STATE, states), np.fromfile(file, ARC, arcs))
        ends = fst.states["first"].astype(np.int64) + fst.states["arcs"]
        if ends.max() > arcs or fst.arcs["destination"].view("<u4").max(initial=0) >= states:
            raise damaged
        return fst

    @classmethod
    def of(cls, fst: kaldifst.StdFst) -> Self:
        if fst.input_symbols or fst.output_symbols:
            fst = kaldifst.StdVectorFst(fst)
            fst.input_symbols = fst.output_symbols = None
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

    def with_penalty(self, penalty: float) -> Self:
        """Each output symbol costs this much more."""
        arcs = self.arcs.copy()
        arcs["cost"][arcs["output"] != 0] += penalty
        return replace(self, arcs=arcs)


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

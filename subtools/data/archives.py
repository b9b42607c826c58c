"""Archives and script files: `file.ark:123[0:99]` locations, and Kaldi's rspecifiers and wspecifiers."""

import os
import re
import struct
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np

from subtools.data.audio import is_command, split_offset
from subtools.data.matrices import ALL, read_array, read_shape, write_array
from subtools.data.rows import Rows, blocks
from subtools.data.tables import Table, format_table, parse_table
from subtools.errors import UserError, located
from subtools.files import decode, staged

MAX_KEY = 4096
MATRIX_HEADER = struct.Struct("<5sbibi")


class Location(NamedTuple):
    path: str
    offset: int = 0
    rows: slice = ALL
    columns: slice = ALL

    @classmethod
    def parse(cls, entry: str) -> Self:
        """From an entry of a script file. Ranges include their end, as in Kaldi."""
        if is_command(entry) or entry.startswith("|"):
            raise UserError(f"{entry}: commands are run only in wav.scp; write this one's output to an archive")
        ranges = []
        if entry.endswith("]") and (match := re.search(r"\[(\d+:\d+|:)?(?:,(\d+:\d+|:))?\]$", entry)):
            entry = entry[: match.start()]
            for text in match.groups():
                first, _, last = (text or ":").partition(":")
                ranges.append(slice(int(first), int(last) + 1) if first else ALL)
        return cls(*split_offset(entry), *ranges)

    def __str__(self) -> str:
        return f"{self.path}:{self.offset}" if self.offset else self.path

    def load(self) -> np.ndarray:
        with open(self.path, "rb") as file, located(self):  # noqa: PTH123
            file.seek(self.offset)
            array = read_array(file, self.rows)
            if self.columns == ALL:
                return array
            if array.ndim != 2 or not self.columns.start < self.columns.stop <= array.shape[1]:
                raise UserError(f"columns {self.columns.start} to {self.columns.stop - 1} are not in {array.shape}")
            return array[:, self.columns]

    def shape(self) -> tuple[int, ...]:
        if (self.rows, self.columns) != (ALL, ALL):
            return self.load().shape
        with open(self.path, "rb") as file, located(self):  # noqa: PTH123
            file.seek(self.offset)
            return read_shape(file)


def load(entry: str) -> np.ndarray:
    return Location.parse(entry).load()


def read_matrix(path: Path) -> np.ndarray:
    """A file that holds one, whatever its name looks like."""
    return Location(str(path)).load()


def as_features(array: np.ndarray) -> np.ndarray:
    """A stored object as float32 (time, dim)."""
    if array.ndim != 2 or not array.size:
        raise UserError(f"expected a matrix with at least one frame, found shape {array.shape}")
    return array.astype(np.float32, copy=False)


class ArchiveWriter:
    """Writes `NAME.ark` and tells where each entry went, as `NAME.ark:offset` within its folder."""

    def __init__(self, stem: Path, compress: bool = False) -> None:
        self._name, self._compress = f"{stem.name}.ark", compress
        self._file = stem.with_name(self._name).open("wb", buffering=1 << 20)

    def write(self, key: str, array: Rows) -> str:
        if not isinstance(array, np.ndarray):  # Too long to hold, which compression needs.
            return self.write_pieces(key, blocks(array))
        self._file.write(key.encode() + b" ")
        offset = self._file.tell()
        write_array(self._file, array, self._compress)
        return f"{self._name}:{offset}"

    def write_pieces(self, key: str, pieces: Iterable[np.ndarray]) -> str:
        """An uncompressed float32 matrix, from its rows in one or more pieces, which are never held together."""
        self._file.write(key.encode() + b" ")
        offset, rows = self._file.tell(), 0
        self._file.seek(offset + MATRIX_HEADER.size)
        for piece in pieces:
            self._file.write(piece.astype("<f4", copy=False).tobytes())
            rows += len(piece)
        self._file.seek(offset)
        self._file.write(MATRIX_HEADER.pack(b"\0BFM ", 4, rows, 4, piece.shape[1] if rows else 0))
        self._file.seek(0, os.SEEK_END)
        return f"{self._name}:{offset}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def is_specifier(text: str) -> bool:
    prefix, colon, _ = text.partition(":")
    return bool(colon) and not {"ark", "scp"}.isdisjoint(prefix.split(","))


def read_object(name: str) -> np.ndarray:
    """One matrix or vector, from a file, `-` or `command |`."""
    with _open_input(name) as stream, located(name):
        return read_array(stream)


def read_text_specifier(rspecifier: str) -> Table:
    """A table such as utt2spk, given as `ark:FILE` or just FILE."""
    name = rspecifier.partition(":")[2] if is_specifier(rspecifier) else rspecifier
    with _open_input(name) as stream:
        return parse_table(decode(stream.read(), name), name)


def read_specifier(rspecifier: str) -> Iterator[tuple[str, np.ndarray]]:
    """The entries of `ark:FILE` or `scp:FILE`, where FILE may be `-` or `command |`."""
    flags, name = _parse_specifier(rspecifier, {"t", "b", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"})
    with _open_input(name) as stream:
        if "scp" in flags:
            for key, entry in parse_table(decode(stream.read(), name), name).items():
                with located(f"{name}: {key}"):
                    array = load(entry)
                yield key, array
            return
        while key := _read_key(stream, name):
            with located(f"{name}: {key}"):
                array = read_array(stream)
            yield key, array


@contextmanager
def write_specifier(wspecifier: str) -> Iterator[Callable[[str, np.ndarray], None]]:
    """A function that writes to `ark:FILE`, `ark,t:FILE` or `ark,scp:FILE,FILE`; FILE may be `-` or `| command`."""
    flags, name = _parse_specifier(wspecifier, {"t", "b", "f", "nf", "p"})
    ark, _, scp = name.partition(",") if "scp" in flags else (name, "", "")
    if flags[0] == "scp" or "ark" not in flags or ("scp" in flags and (not scp or ark == "-" or ark[:1] == "|")):
        raise UserError(f"{wspecifier}: expected ark:FILE or ark,scp:FILE.ark,FILE.scp")
    with ExitStack() as stack:
        index = stack.enter_context(_open_output(scp)) if scp else None
        stream = stack.enter_context(_open_output(ark))

        def write(key: str, array: np.ndarray) -> None:
            stream.write(key.encode() + b" ")
            if index:
                index.write(format_table([(key, f"{ark}:{stream.tell()}")]).encode())
            write_array(stream, array, text="t" in flags)

        yield write


def _parse_specifier(specifier: str, allowed: set[str]) -> tuple[list[str], str]:
    prefix, _, name = specifier.partition(":")
    flags = prefix.split(",")
    if not name.strip() or not is_specifier(specifier) or set(flags) - allowed - {"ark", "scp"}:
        raise UserError(f"{specifier}: expected a Kaldi specifier such as ark:FILE or scp:FILE")
    return flags, name.strip()


def _read_key(stream: IO[bytes], source: str) -> str:
    key = bytearray()
    while (byte := stream.read(1)) and not (key and byte.isspace()):
        if not byte.isspace():
            key += byte
        if len(key) > MAX_KEY or byte == b"\0":
            raise UserError(f"{source}: not a Kaldi archive")
    return decode(bytes(key), source)


@contextmanager
def _open_input(name: str) -> Iterator[IO[bytes]]:
    """A file, `-` or `command |`, as typed on the command line."""
    if name == "-":
        yield sys.stdin.buffer
    elif is_command(name):
        with _piped(name[:-1], stdout=subprocess.PIPE) as process:
            assert process.stdout
            yield process.stdout
    else:
        with Path(name).open("rb") as file:
            yield file


@contextmanager
def _open_output(name: str) -> Iterator[IO[bytes]]:
    if name == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif name.startswith("|"):
        with _piped(name[1:], stdin=subprocess.PIPE) as process:
            assert process.stdin
            yield process.stdin
    else:
        with staged(Path(name)) as partial, partial.open("wb", buffering=1 << 20) as file:
            yield file


@contextmanager
def _piped(command: str, stdin: int | None = None, stdout: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(["bash", "-o", "pipefail", "-c", command], stdin=stdin, stdout=stdout) as process:
        yield process
    if process.returncode:
        raise UserError(f"`{command.strip()}` exited with status {process.returncode}")

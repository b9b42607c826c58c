"""Telling whether the files behind a data directory have changed, by their sizes and times."""

import hashlib
import os
import re
import stat
import zlib
from collections.abc import Iterable

from subtools.data.audio import is_command, split_offset
from subtools.data.directory import DataDir

BLOCK = 10_000  # Lines at a time.
UNKNOWN = ""  # In place of a file's name.

Stamps = dict[str, tuple[int, int]]


def inputs_digest(data: DataDir) -> str:
    """Of the tables, in any order of their lines, and of the sizes and times of all that the script files name."""
    total = hashlib.sha256()
    for name, table in sorted(data.tables.items()):
        keys = sorted(table)
        for first in range(0, len(keys), BLOCK):
            entries = list(map(table.__getitem__, block := keys[first : first + BLOCK]))
            total.update("\0".join([name, *block, *entries, ""]).encode(errors="surrogatepass"))
            if name.endswith(".scp"):
                total.update(repr(_entry_stamps(entries)).encode())
    return total.hexdigest()


def _entry_stamps(entries: list[str]) -> list[tuple[int, int]]:
    stamps = _stamps(dict.fromkeys(_file(entry) for entry in entries if not is_command(entry)))
    for command in filter(is_command, entries):
        stamps |= sorted(_command_stamps(command).items())
    return list(stamps.values())


def fingerprint(data: DataDir, utt: str, only_known: bool = False) -> str | None:
    """Changes with anything in the directory that decides an utterance's features. None if its audio is not there.

    If only the shell can tell what a command reads, it is new each time, or with `only_known` None.
    """
    segment = data.segment(utt)
    entry = data.tables.get("wav.scp", {}).get(segment.recording, "")
    stamps = _command_stamps(entry) if is_command(entry) else _stamps({_file(entry)})
    if not stamps or (only_known and UNKNOWN in stamps):
        return None
    parts = (entry, sorted(stamps.items()), segment[1:], data.warp(utt))
    return f"{zlib.crc32(repr(parts).encode()):08x}"


def _file(entry: str) -> str:
    if entry[-1:] not in "0123456789]":  # The usual case, without the cost of a pattern.
        return entry
    return split_offset(re.sub(r"\[[\d:,]*\]$", "", entry))[0]


def _command_stamps(command: str) -> Stamps:
    """Any word may be a file. If only the shell can tell what is read, the stamp is new each time."""
    command = os.path.expandvars(command)
    quoted = map("".join, re.findall(r"""'([^']*)'|"([^"]*)\"""", command))
    stamps = _stamps({*quoted, *re.findall(r"""[^\s'"|<>;()=]+""", command)})
    has_input = any("." in name.rpartition("/")[2] for name in stamps)  # A program's name has no suffix.
    if has_input and not re.search(r"[$`*?{~\\]", re.sub(r"'[^']*'", "", command)):
        return stamps
    return {UNKNOWN: (0, int.from_bytes(os.urandom(8)))}


def _stamps(names: Iterable[str]) -> Stamps:
    stamps = {}
    for name in names:
        try:
            status = os.stat(name)  # noqa: PTH116
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            stamps[name] = (status.st_size, status.st_mtime_ns)
    return stamps

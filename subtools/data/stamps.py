"""Telling whether the files behind a data directory have changed, by their sizes and times."""

import os
import re
import stat
import zlib
from contextlib import suppress

from subtools.data.audio import is_command, split_offset
from subtools.data.directory import DataDir

Stamps = dict[str, tuple[int, int]]


def file_stamps(data: DataDir) -> Stamps:
    """Of all that the script files name."""
    entries = {entry for name, table in data.tables.items() if name.endswith(".scp") for entry in table.values()}
    stamps = _stamps({_file(entry) for entry in entries if not is_command(entry)})
    for command in filter(is_command, entries):
        stamps |= _command_stamps(command)
    return stamps


def fingerprint(data: DataDir, utt: str) -> str | None:
    """Changes with anything in the directory that decides an utterance's features. None if its audio is not there."""
    segment = data.segment(utt)
    entry = data.tables.get("wav.scp", {}).get(segment.recording, "")
    if not (stamps := _command_stamps(entry) if is_command(entry) else _stamps({_file(entry)})):
        return None
    parts = (entry, sorted(stamps.items()), segment[1:], data.warp(utt))
    return f"{zlib.crc32(repr(parts).encode()):08x}"


def _file(entry: str) -> str:
    return split_offset(re.sub(r"\[[\d:,]*\]$", "", entry))[0]


def _command_stamps(command: str) -> Stamps:
    """Any word may be a file. If only the shell can tell what is read, the stamp is new each time."""
    command = os.path.expandvars(command)
    quoted = map("".join, re.findall(r"""'([^']*)'|"([^"]*)\"""", command))
    stamps = _stamps({*quoted, *re.findall(r"""[^\s'"|<>;()=]+""", command)})
    has_input = any("." in name.rpartition("/")[2] for name in stamps)  # A program's name has no suffix.
    if has_input and not re.search(r"[$`*?{~\\]", re.sub(r"'[^']*'", "", command)):
        return stamps
    return {"unknown": (0, int.from_bytes(os.urandom(8)))}


def _stamps(names: set[str]) -> Stamps:
    stamps = {}
    for name in names:
        with suppress(OSError):
            if stat.S_ISREG((status := os.stat(name)).st_mode):  # noqa: PTH116
                stamps[name] = (status.st_size, status.st_mtime_ns)
    return stamps

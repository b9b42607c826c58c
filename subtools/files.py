"""Reading text, and writing results so that they appear whole or not at all."""

import fcntl
import glob
import hashlib
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from subtools.errors import UserError

DYING_SECONDS = 3  # A killed process keeps its locks until the kernel has cleared it away.


def decode(content: bytes, source: object, first_line: int = 1) -> str:
    """UTF-8 text with plain line ends. Byte-order marks go wherever they are, since `cat` leaves them inside."""
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + first_line
        raise UserError(f"{source}:{line}: not UTF-8; convert the file with iconv") from None
    if "\0" in text:
        raise UserError(f"{source}: not UTF-8 text (it holds zero bytes); convert the file with iconv")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def encode(text: str, target: object) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        name = text[text.rfind(" ", 0, error.start) + 1 : error.end]
        raise UserError(f"{target}: cannot hold the name {name!a}, which is not UTF-8; rename that") from None


def read_text(path: Path) -> str:
    return decode(path.read_bytes(), path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: damaged JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise UserError(f"{path}: damaged JSON: a number is too long, or brackets are nested too deeply") from None


def check_format(source: object, found: object, newest: int) -> None:
    """Refuse a stored object whose format version this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise UserError(f"{source}: format version {found}, but this subtools reads up to {newest}; upgrade subtools")


def digest(*values: object) -> str:
    """A short name for JSON-like values, the same in every process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:12]


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, which becomes `path` if the block succeeds."""
    if path.is_char_device() or path.is_fifo() or path.is_relative_to("/dev/fd") or path == Path("/dev/stdout"):
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # A full disk names no file.
            error.filename = str(path)
        raise
    finally:
        remove(partial)


def first_free(path: Path) -> Path:
    """Of PATH.1, PATH.2, ..."""
    numbered = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
    return next(free for free in numbered if not free.exists())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_partials(folder: Path, prefix: str = "") -> None:
    """Clear up after a `staged` that was killed. The caller holds the lock that guards these names."""
    for partial in folder.glob(f".{glob.escape(prefix)}*.partial"):
        remove(partial)


def write_text(path: Path, text: str) -> None:
    """Replace a file at once, or leave it untouched if it already says this."""
    write_texts({path: text})


def write_texts(texts: Mapping[Path, str]) -> None:
    """None is replaced until all are written, so that a full disk cannot leave old and new files side by side."""
    with ExitStack() as stack:
        for path, text in texts.items():
            content = encode(text, path)
            if not (path.is_file() and path.read_bytes() == content):
                stack.enter_context(staged(path)).write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def enter_json(path: Path, key: str, value: object) -> None:
    """Set one key of the object in a JSON file, which need not exist yet."""
    if not isinstance(earlier := read_json(path) if path.is_file() else {}, dict):
        raise UserError(f"{path}: holds JSON that is not an object, so {key} cannot be entered in it")
    write_json(path, earlier | {key: value})


@contextmanager
def locked(path: Path, if_busy: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`, waiting for it unless `if_busy` gives an error message. It ends with the process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        deadline = time.monotonic() + DYING_SECONDS
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (fcntl.LOCK_NB if if_busy else 0))
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise UserError(if_busy) from None
                time.sleep(0.05)
        yield

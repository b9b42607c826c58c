"""Faults in what the user gave us, which are reported in a line and not as a traceback."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """The message says where, what, and if it can, what to do."""


def describe(error: UserError | OSError) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
        return f"{error.strerror}, where the output goes or in TMPDIR"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


@contextmanager
def exit_on_error(hint: str = "") -> Iterator[None]:
    """For a recipe's own scripts: end with the message, and perhaps a hint, in place of a traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {describe(error)}{hint and '; '}{hint}")


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put `where` in front of the message of any error raised inside."""
    try:
        yield
    except (UserError, OSError) as error:
        raise UserError(f"{where}: {describe(error)}") from None


def some_of(ids: list[str]) -> str:
    """Enough of a list of ids to go and look."""
    return ", ".join(ids[:3]) + (f" and {len(ids) - 3} more" if len(ids) > 3 else "")

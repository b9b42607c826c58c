"""Writing a rank's log, and showing one that another machine writes."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def rank_log(path: Path, live: bool) -> Iterator[None]:
    """Append the messages to `path`. Unless `live`, they go nowhere else, and what libraries print goes there too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    logger = logging.getLogger("subtools")
    with ExitStack() as stack:
        file = stack.enter_context(path.open("a", encoding="utf-8", errors="backslashreplace"))
        handler = logging.StreamHandler(file)
        logging.raiseExceptions = False  # A full disk is reported once, by the next other write or on closing.
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        stack.callback(setattr, logger, "handlers", logger.handlers)
        logger.handlers = [*logger.handlers * live, handler]
        for descriptor in () if live else (1, 2):
            stack.callback(os.close, before := os.dup(descriptor))
            stack.callback(os.dup2, before, descriptor)
            os.dup2(file.fileno(), descriptor)
        yield


@contextmanager
def following(path: Path) -> Iterator[None]:
    """Show the lines that are added to a file."""
    done, shown = threading.Event(), path.stat().st_size if path.exists() else 0

    def show() -> None:
        nonlocal shown
        with suppress(OSError), path.open("rb") as file:  # On NFS, only opening it anew shows what is new.
            file.seek(shown)
            lines, end, _ = file.read().rpartition(b"\n")
            shown += len(lines + end)
            print((lines + end).decode(errors="replace"), end="", file=sys.stderr, flush=True)

    def follow() -> None:
        while not done.wait(0.5):
            show()

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        show()

"""One try at a run. Its processes share a folder, in which they leave the first cause of a failure."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    folder: Path

    def cause(self) -> str | None:
        """Why the attempt is over, if it is."""
        try:
            return (self.folder / "cause").read_text()
        except OSError:
            return None if self.folder.exists() else "a later run has taken this one's place"

    def fail(self, cause: str) -> str:
        """Record a cause unless there is an earlier one, and return whichever came first."""
        draft = self.folder / f"cause.{os.urandom(4).hex()}"
        try:
            draft.write_text(cause, errors="replace")
            (self.folder / "cause").hardlink_to(draft)  # Unlike a rename, this cannot replace a file.
        except FileExistsError:
            return self.cause() or cause
        except OSError:
            pass  # A full disk, which may well be the cause.
        return cause


class Watchdog(threading.Thread):
    """Ends this rank when another has failed, or when it stops making progress.

    All ranks beat at the same points of their work. So when all stand still, the one with fewest beats is the cause.
    """

    def __init__(self, attempt: Attempt, rank: int, size: int, timeout: int, report: Callable[[str], object]) -> None:
        super().__init__(daemon=True)
        self.attempt, self.rank, self.size, self.timeout, self.report = attempt, rank, size, timeout, report
        self.beats, self.done = 0, threading.Event()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.done.set()
        self.join()

    def beat(self) -> None:
        self.beats += 1

    def run(self) -> None:
        seen, still = 0, 0  # Ticks are counted, not time, so that a suspended job is not taken for a hung one.
        while not self.done.wait(1):
            seen, still = self.beats, still + 1 if self.beats == seen else 0
            if still == (self.timeout + 1) // 2:
                self._say_where(still)
            elif still == 0:
                self._stalled(self.rank).unlink(missing_ok=True)
            if still > self.timeout:
                self._end(self.attempt.fail(self._blame()))
            elif cause := self.attempt.cause():
                self._end(cause)

    def _stalled(self, rank: int) -> Path:
        return self.attempt.folder / f"stalled.{rank}"

    def _say_where(self, seconds: int) -> None:
        with suppress(OSError):
            self._stalled(self.rank).write_text(str(self.beats))
        stack = traceback.format_stack(sys._current_frames()[threading.main_thread().ident or 0])
        logger.warning(f"no progress for {seconds} s, at\n{''.join(stack[-8:])}", extra={"log_only": True})

    def _blame(self) -> str:
        beats = dict.fromkeys(range(self.size), -1)  # A rank that is frozen has written nothing.
        for rank in beats:
            with suppress(OSError, ValueError):
                beats[rank] = int(self._stalled(rank).read_text())
        last = [rank for rank in beats if beats[rank] == min(beats.values())]
        who = f"rank {last[0]}" if len(last) == 1 else f"ranks {', '.join(map(str, last))}"
        return f"{who} made no progress for {self.timeout} s (--hang-timeout); see log/rank{last[0]}.log"

    def _end(self, cause: str) -> None:
        logger.error(f"stopped: {cause}", extra={"log_only": True})
        self.report(cause)
        os._exit(1)  # The main thread may be waiting for ranks that will never answer.

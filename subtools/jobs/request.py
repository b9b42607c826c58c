"""The command line of Kaldi's dispatchers: `[options] [JOB=1:N] LOG command...`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from subtools.errors import UserError

USAGE = "[options] [JOB=1:N] LOG command..."
VALUE_COUNTS = {"-V": 0, "-cwd": 0, "-hard": 0, "-notify": 0, "-soft": 0, "-pe": 2}  # Any other option takes one.


class Failure(NamedTuple):
    job: int
    why: str  # Goes on from "job 3 ...".

    @classmethod
    def of_status(cls, job: int, status: int) -> Self:
        return cls(job, f"failed with status {status}" + (" (killed, perhaps for memory)" if status == 137 else ""))


@dataclass(frozen=True)
class Request:
    options: list[list[str]]  # Each is a flag and its values.
    variable: str | None
    jobs: range
    log_pattern: str
    words: list[str]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self:
        rest, options = list(arguments), []
        variable, jobs = None, range(1, 2)
        while rest:
            if rest[0].startswith("-"):
                options.append(take_option(rest))
            elif variable is None and (match := re.fullmatch(r"(\w+)=(\d+)(?::(\d+))?", rest[0])):
                variable, jobs = match[1], range(int(match[2]), int(match[3] or match[2]) + 1)
                if not jobs or jobs[0] < 1:
                    raise UserError(f"invalid job range {rest[0]}: it must start at 1 or more and not be empty")
                del rest[0]
            else:
                break
        if len(rest) < 2:
            raise UserError(f"expected {USAGE}")
        if variable and len(jobs) > 1 and variable not in rest[0]:
            raise UserError(f"all jobs would write to {rest[0]}; put {variable} in the log's name")
        return cls(options, variable, jobs, rest[0], rest[1:])

    def counts(self, *names: str) -> list[int]:
        return counts(self.options, *names)

    @property
    def threads(self) -> int:
        slots = [option[-1] for option in self.options if option[0] == "-pe" and option[-1].isdecimal()]
        return max(1, [1, *map(int, slots), *self.counts("--num-threads")][-1])

    def log(self, job: int) -> Path:
        return Path(self._substitute(self.log_pattern, job))

    @property
    def command_pattern(self) -> str:
        """Bash text. As in Kaldi, only words with spaces are quoted, so that a lone `|` or `>` acts."""
        quoted = (
            word if re.fullmatch(r"\S+", word) else f"'{word}'" if '"' in word else f'"{word}"' for word in self.words
        )
        return " ".join(quoted)

    def command(self, job: int) -> str:
        return self._substitute(self.command_pattern, job)

    def describe(self, failure: Failure) -> str:
        """What went wrong, and the end of the job's log."""
        log, job = self.log(failure.job), f"job {failure.job}" if len(self.jobs) > 1 else "job"
        if not log.is_file():
            return f"{job} {failure.why}; it has written nothing to {log}"
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 2000))
            ending = file.read().decode(errors="replace").splitlines()[-10:]
        return "\n  ".join([f"{job} {failure.why}, log is in {log}", *ending])

    def _substitute(self, text: str, job: int) -> str:
        return text.replace(self.variable, str(job)) if self.variable else text


def take_option(words: list[str]) -> list[str]:
    """Remove the first option from `words`, and return its flag and values."""
    flag = words.pop(0)
    if flag.startswith("--") and "=" in flag:
        return flag.split("=", 1)
    return [flag, *(words.pop(0) for _ in words[: VALUE_COUNTS.get(flag, 1)])]


def counts(options: list[list[str]], *names: str) -> list[int]:
    """The values given for options that take a whole number."""
    given = [(flag, " ".join(values)) for flag, *values in options if flag in names]
    for flag, value in given:
        if not value.isdecimal():
            raise UserError(f"{flag} takes a whole number, not {value!r}")
    return [int(value) for _, value in given]


def literal(text: str) -> str:
    """A word that any dispatcher hands to bash unchanged, and that bash reads back as `text`."""
    if re.fullmatch(r"[\w./=:,+-]+", text, re.ASCII) and "JOB" not in text:
        return text
    content = text.encode(errors="surrogateescape")
    escaped = re.sub(rb"[^a-z0-9./_-]", lambda match: b"\\x%02x" % match[0][0], content)
    return f"$'{escaped.decode()}'"

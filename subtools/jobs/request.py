"""The command line of Kaldi's dispatchers: `[options] [JOB=1:N] LOG command...`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from subtools.errors import UserError

USAGE = "usage: run.pl [options] [JOB=1:N] LOG command..."
VALUE_COUNTS = {"-V": 0, "-pe": 2}  # Every other option takes one value.


@dataclass(frozen=True)
class Request:
    options: list[tuple[str, str]]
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
                name, equals, value = rest.pop(0).partition("=")
                count = 0 if equals else VALUE_COUNTS.get(name, 1)
                options.append((name, value or " ".join(rest[:count])))
                del rest[:count]
            elif variable is None and (match := re.fullmatch(r"(\w+)=(\d+)(?::(\d+))?", rest[0])):
                variable, jobs = match[1], range(int(match[2]), int(match[3] or match[2]) + 1)
                if not jobs or jobs[0] < 1:
                    raise UserError(f"invalid job range {rest[0]}: it must start at 1 or more and not be empty")
                del rest[0]
            else:
                break
        if len(rest) < 2:
            raise UserError(USAGE)
        if variable and len(jobs) > 1 and variable not in rest[0]:
            raise UserError(f"all jobs would write to {rest[0]}; put {variable} in the log's name")
        return cls(options, variable, jobs, rest[0], rest[1:])

    def counts(self, *names: str) -> list[int]:
        """The values given for options that take a whole number."""
        for name, value in self.options:
            if name in names and not value.isdecimal():
                raise UserError(f"{name} takes a whole number, not {value!r}")
        return [int(value) for name, value in self.options if name in names]

    def log(self, job: int) -> Path:
        return Path(self._substitute(self.log_pattern, job))

    def command(self, job: int) -> str:
        """Bash text. As in Kaldi, only words with spaces are quoted, so that a lone `|` or `>` acts."""
        quoted = (
            word if re.fullmatch(r"\S+", word) else f"'{word}'" if '"' in word else f'"{word}"' for word in self.words
        )
        return self._substitute(" ".join(quoted), job)

    def _substitute(self, text: str, job: int) -> str:
        return text.replace(self.variable, str(job)) if self.variable else text


def literal(text: str) -> str:
    """A word that any dispatcher hands to bash unchanged, and that bash reads back as `text`."""
    if re.fullmatch(r"[\w./=:,+-]+", text, re.ASCII) and "JOB" not in text:
        return text
    content = text.encode(errors="surrogateescape")
    escaped = re.sub(rb"[^a-z0-9./_-]", lambda match: b"\\x%02x" % match[0][0], content)
    return f"$'{escaped.decode()}'"

"""Kaldi's `conf/queue.conf` and `conf/slurm.conf`, which turn options such as `--mem 2G` into a scheduler's own."""

import os
import re
import shlex
from dataclasses import dataclass
from typing import Self

from subtools.errors import UserError


@dataclass(frozen=True)
class QueueConfig:
    source: str
    command: list[str]
    rules: dict[tuple[str, str], list[str]]  # By an option's name and its value, or *.
    defaults: dict[str, str]

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        command, rules, defaults = [], {}, {}
        for number, whole in enumerate(text.split("\n"), 1):
            if not (line := whole.partition("#")[0].strip()):
                continue
            if match := re.fullmatch(r"command\s+(.+)", line):
                command = _words(match[1], f"{source}:{number}")
            elif match := re.fullmatch(r"option\s+([\w-]+)=(\S+)(.*)", line):
                rules[option_name(match[1]), match[2]] = _words(match[3], f"{source}:{number}")
            elif match := re.fullmatch(r"default\s+([\w-]+)=(\S+)", line):
                defaults[option_name(match[1])] = match[2]
            else:
                expected = "`command ...`, `option NAME=VALUE ...` or `default NAME=VALUE`"
                raise UserError(f"{source}:{number}: expected {expected}")
        if not command:
            raise UserError(f"{source}: has no `command` line")
        return cls(source, command, rules, defaults)

    def translate(self, name: str, value: str) -> list[str]:
        words = self.rules.get((name, value), self.rules.get((name, "*")))
        if words is None and (name, value) == ("gpu", "0"):  # A cluster without GPUs need not speak of them.
            return []
        if words is None:
            raise UserError(f"--{name.replace('_', '-')} {value}: {self.source} has no line `option {name}=* ...`")
        return [word.replace("$0", value) for word in words]


def option_name(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _words(text: str, where: str) -> list[str]:
    """Quotes and environment variables act as in a shell, but nothing is run. Web pages leave no-break spaces."""
    try:
        return [os.path.expandvars(word) for word in shlex.split(text.replace("\xa0", " "))]
    except ValueError as error:
        raise UserError(f"{where}: {error}") from None

"""Handing a `subtools` command to the dispatcher that `--cmd` names."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from subtools.errors import UserError
from subtools.jobs import local
from subtools.jobs.request import Request, literal

LOCAL = "run.pl"


@dataclass(frozen=True)
class Jobs:
    """What `--nj` and `--cmd` ask for."""

    nj: int = 1
    cmd: str = LOCAL

    @property
    def words(self) -> list[str]:
        try:
            words = shlex.split(self.cmd)
        except ValueError as error:
            raise UserError(f"--cmd {self.cmd!r}: {error}") from None
        if not words:
            raise UserError("--cmd is empty; give run.pl or another dispatcher")
        return words

    @property
    def here(self) -> bool:
        """Plain `run.pl` is built in, so it needs no place on PATH."""
        return self.words[0] == LOCAL

    def run(self, log: Path, arguments: Sequence[str], action: Callable[[int], int] | None = None) -> None:
        """Run `subtools ARGUMENTS... N` for N from 1 to nj, with output in `LOG.N.log`.

        On this machine, `action(N)` stands in for the command.
        """
        variable = "JOB"
        while variable in str(log):
            variable += "_"
        line = [f"{variable}=1:{self.nj}", f"{log}.{variable}.log", *_subtools(arguments), variable]
        if not self.here:
            self._submit(line, f"{log}.*.log")
        elif failed := local.run(request := Request.parse([*self.words[1:], *line]), action):
            raise UserError(local.describe_failure(request, failed))

    def submit(self, log: Path, arguments: Sequence[str]) -> None:
        """Run `subtools ARGUMENTS...` once through the dispatcher."""
        self._submit([str(log), *_subtools(arguments)], str(log))

    def _submit(self, line: list[str], logs: str) -> None:
        try:
            status = subprocess.call([*self.words, *line])
        except FileNotFoundError:
            raise UserError(f"--cmd: {self.words[0]} is not on PATH; see cmd.sh and path.sh") from None
        if status:
            raise UserError(f"{self.words[0]} exited with status {status}; see {logs}")


def _subtools(arguments: Sequence[str]) -> list[str]:
    return [literal(word) for word in (sys.executable, "-m", "subtools", *arguments)]

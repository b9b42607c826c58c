"""Handing a `subtools` command to the dispatcher that `--cmd` names."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from subtools.errors import UserError
from subtools.jobs import local
from subtools.jobs.processes import end_with_parent
from subtools.jobs.request import Request, counts, literal, take_option

LOCAL = "run.pl"
SUBTOOLS = (sys.executable, "-m", "subtools")
# Named without a folder, our own dispatchers need no place on PATH.
BUILT_IN = {LOCAL: "run", "queue.pl": "queue", "slurm.pl": "slurm"}
# Tells them that one failure makes the other jobs useless. It is not an option, because Kaldi's would refuse that.
FAIL_FAST = "SUBTOOLS_FAIL_FAST"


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
    def forks(self) -> bool:
        return self.words[0] == LOCAL

    @property
    def may_be_remote(self) -> bool:
        return Path(self.words[0]).name != LOCAL

    def option(self, flag: str) -> int | None:
        """The number that `cmd` gives for an option such as --gpu."""
        return [None, *counts(self._options(), flag)][-1]

    def with_option(self, flag: str, count: int) -> Self:
        kept = [word for option in self._options() if option[0] != flag for word in option]
        return replace(self, cmd=shlex.join([self.words[0], *kept, flag, str(count)]))

    def _options(self) -> list[list[str]]:
        rest, options = self.words[1:], []
        while rest:
            options.append(take_option(rest) if rest[0].startswith("-") else [rest.pop(0)])
        return options

    def run(self, log: Path, arguments: Sequence[str], action: Callable[[int], int] | None = None) -> None:
        """Run `subtools ARGUMENTS... N` for N from 1 to nj, with output in `LOG.N.log`. A failure ends them all.

        On this machine, `action(N)` stands in for the command.
        """
        variable = "JOB"
        while variable in str(log):
            variable += "_"
        line = [f"{variable}=1:{self.nj}", f"{log}.{variable}.log", *map(literal, [*SUBTOOLS, *arguments]), variable]
        if not self.forks:
            return self.submit(line, f"{log}.*.log")
        request = Request.parse([*self.words[1:], *line])
        with closing(local.run(request, action)) as failures:
            for failure in failures:
                raise UserError(request.describe(failure))
        return None

    def submit(self, line: list[str], logs: str) -> None:
        """Call the dispatcher with `[JOB=1:N] LOG command...`."""
        name, *options = self.words
        program = [*SUBTOOLS, BUILT_IN[name]] if name in BUILT_IN else [name]
        try:
            dispatcher = subprocess.Popen(
                [*program, *options, *line],
                env=os.environ | {FAIL_FAST: "1"},
                preexec_fn=partial(end_with_parent, signal.SIGTERM),
                process_group=0,  # Ctrl-C reaches it through this process alone, and so only once.
            )
        except FileNotFoundError:
            raise UserError(f"--cmd: {name} is not on PATH; see cmd.sh and path.sh") from None
        try:
            status = dispatcher.wait()
        except BaseException:
            os.killpg(dispatcher.pid, signal.SIGTERM)
            dispatcher.wait()
            raise
        if status:
            started = any(Path(logs).parent.glob(Path(logs).name))
            raise UserError(f"{name} exited with status {status}" + f"; see {logs}" * started)

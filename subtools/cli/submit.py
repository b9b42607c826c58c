"""`subtools submit CMD LOG command...`: how a recipe hands one command to a dispatcher, and shows what it printed."""

import sys
from pathlib import Path

from subtools.jobs.dispatch import Jobs
from subtools.jobs.nfs import await_files
from subtools.jobs.request import literal


def app(arguments: list[str], prog_name: str) -> int:
    cmd, name, *words = arguments
    log = Path(name).absolute()
    Jobs(1, cmd).submit([str(log), *map(literal, words)], name)
    await_files([log])
    with log.open(encoding="utf-8", errors="replace") as lines:
        sys.stderr.writelines(line for line in lines if not line.startswith("#"))
    return 0

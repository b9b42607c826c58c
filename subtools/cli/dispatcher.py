"""What run.pl, queue.pl and slurm.pl share: Kaldi's command line, and how they report."""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing

from subtools.jobs.dispatch import FAIL_FAST
from subtools.jobs.request import USAGE, Failure, Request

QUEUE_OPTIONS = """Options: --mem SIZE, --gpu N, --num-threads N, --max-jobs-run N, --config FILE,
any that {config} defines, and the scheduler's own that begin with one dash. See docs/clusters.md."""


def dispatch(
    name: str, options: str, arguments: list[str], run: Callable[[Request], Generator[Failure, None, None]]
) -> int:
    if arguments in (["--help"], ["-h"]):
        print(f"Usage: {name} {USAGE}\n{options}")
        return 0
    request, fail_fast, failed = Request.parse(arguments), os.environ.pop(FAIL_FAST, ""), 0
    with closing(run(request)) as failures:
        for failed, failure in enumerate(failures, 1):
            if failed == 1:
                print(f"{name}: {request.describe(failure)}", file=sys.stderr, flush=True)
            if fail_fast:
                return 1
    if failed and request.variable and len(request.jobs) > 1:
        logs = request.log_pattern.replace(request.variable, "*")
        print(f"{name}: {failed} / {len(request.jobs)} failed, log is in {logs}", file=sys.stderr)
    return 1 if failed else 0

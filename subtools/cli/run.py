"""`subtools run`, which is run.pl. It has Kaldi's own command line."""

import sys

from subtools.jobs import local
from subtools.jobs.request import USAGE, Request


def app(arguments: list[str], prog_name: str) -> int:
    if arguments in (["--help"], ["-h"]):
        print(f"{USAGE}\nOptions: --max-jobs-run N, --num-threads N, --gpu N, --pick all|failed|incomplete.")
        print("Those meant for a scheduler, such as --mem 2G, are ignored.")
        return 0
    request = Request.parse(arguments)
    if failed := local.run(request):
        print(f"run.pl: {local.describe_failure(request, failed)}", file=sys.stderr)
    return 1 if failed else 0

"""`subtools run`, which is run.pl."""

from subtools.cli.dispatcher import dispatch
from subtools.jobs import local

OPTIONS = """Options: --max-jobs-run N, --num-threads N, --gpu N, --pick all|failed|incomplete.
Those meant for a scheduler, such as --mem 2G, are ignored."""


def app(arguments: list[str], prog_name: str) -> int:
    return dispatch("run.pl", OPTIONS, arguments, local.run)

"""`subtools queue`, which is queue.pl."""

from subtools.cli.dispatcher import QUEUE_OPTIONS, dispatch
from subtools.jobs import queued
from subtools.jobs.grid_engine import GridEngine


def app(arguments: list[str], prog_name: str) -> int:
    options = QUEUE_OPTIONS.format(config=GridEngine.CONFIG)
    return dispatch("queue.pl", options, arguments, lambda request: queued.run(GridEngine(request)))

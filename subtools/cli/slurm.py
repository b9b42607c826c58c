"""`subtools slurm`, which is slurm.pl."""

from subtools.cli.dispatcher import QUEUE_OPTIONS, dispatch
from subtools.jobs import queued
from subtools.jobs.slurm import Slurm


def app(arguments: list[str], prog_name: str) -> int:
    options = QUEUE_OPTIONS.format(config=Slurm.CONFIG)
    return dispatch("slurm.pl", options, arguments, lambda request: queued.run(Slurm(request)))

"""`subtools rank EXP ATTEMPT DATA N`: the ranks of machine N, which is what `subtools train` submits."""

from contextlib import nullcontext
from pathlib import Path

from subtools.cli.tasks import reopen
from subtools.errors import UserError, describe
from subtools.files import read_json
from subtools.jobs.dispatch import Jobs
from subtools.jobs.nfs import await_files
from subtools.training.attempt import Attempt
from subtools.training.experiment import Experiment
from subtools.training.plan import Plan
from subtools.training.submit import PLAN


def app(arguments: list[str], prog_name: str) -> int:
    exp, name, data, machine = arguments
    experiment = Experiment(Path(exp))
    attempt = Attempt(experiment.attempts / name)
    await_files([attempt.folder / PLAN])
    # The job of an attempt that is over must not wait for the lock, which a later attempt may hold for days.
    with experiment.written_by_job() if machine == "1" and not attempt.cause() else nullcontext():
        if cause := attempt.cause():
            raise UserError(f"this run is over already: {cause}")
        try:
            _train(experiment, attempt, Path(data), int(machine))
        except (UserError, OSError) as error:
            attempt.fail(f"machine {machine}: {describe(error)}")
            raise
    return 0


def _train(experiment: Experiment, attempt: Attempt, data: Path, machine: int) -> None:
    plan = Plan.parse(read_json(attempt.folder / PLAN), PLAN)
    config, prepared = reopen(experiment, data, Jobs())

    from subtools.training import launch
    from subtools.training.run import Run

    launch.on_this_machine(Run(prepared.make_task, config, experiment, plan, attempt), machine)

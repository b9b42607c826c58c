"""Training through a dispatcher: a job for each machine, which runs `subtools rank`."""

from dataclasses import replace

from subtools.errors import UserError
from subtools.files import write_text
from subtools.jobs.dispatch import Jobs
from subtools.jobs.nfs import await_files
from subtools.training.attempt import Attempt
from subtools.training.experiment import Experiment
from subtools.training.logs import following
from subtools.training.plan import Plan

PLAN = "plan.json"


def submit(jobs: Jobs, plan: Plan, experiment: Experiment, attempt: Attempt, data: str) -> None:
    write_text(attempt.folder / PLAN, plan.model_dump_json())
    if jobs.words[0] == "queue.pl" and "-notify" not in jobs.words:  # Or qdel would leave no time for a checkpoint.
        jobs = replace(jobs, cmd=f"{jobs.cmd} -notify")
    try:
        with following(experiment.log(0)):
            jobs.run(experiment.path / "log/train", ["rank", str(experiment.path), attempt.folder.name, data])
    except UserError as error:
        raise UserError(attempt.fail(str(error))) from None
    await_files([experiment.model])
    if not experiment.is_finished:
        raise UserError(f"{jobs.words[0]} reported no failure, but there is no {experiment.model}")

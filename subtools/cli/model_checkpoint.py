"""`subtools model from-checkpoint`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subtools.cli.common import command_group
from subtools.errors import UserError

app = command_group()
logger = logging.getLogger(__name__)


@app.command()
def from_checkpoint(
    exp: Annotated[Path, Argument(help="An experiment folder; its training need not have finished.")],
    data: Annotated[Path, Argument(help="The data directory that it trains on.")],
    out: Annotated[Path, Argument(help="The model directory to make.")],
    average: Annotated[int, Option(min=1, help="Take the mean of this many checkpoints,")] = 1,
    step: Annotated[int | None, Option(help="the last of them from this step; by default the latest.")] = None,
) -> None:
    """Make a model from a checkpoint, or from the mean of several."""
    from subtools.cli.tasks import reopen
    from subtools.jobs.dispatch import Jobs
    from subtools.jobs.local import available_cores
    from subtools.training import checkpoints
    from subtools.training.experiment import Experiment
    from subtools.training.run import write_model

    experiment = Experiment(exp)
    if out.exists():
        raise UserError(f"{out}: exists already; choose another name")
    if out.resolve() == experiment.model.resolve():
        raise UserError(f"{out}: a model here would mark the training as finished; choose another name")
    weights, steps = checkpoints.average(experiment.checkpoints, average, step)
    config, prepared = reopen(experiment, data, Jobs(available_cores()))
    task = prepared.make_task()
    task.model.load_state_dict(weights)
    write_model(task, config, out)
    logger.info(f"{out}: made from step{'s' * (average > 1)} {', '.join(map(str, steps))}")

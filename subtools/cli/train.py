"""`subtools train`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subtools.cli.common import Config, Data, Overrides, Threads, command_group
from subtools.cli.tasks import prepare_training, read_config
from subtools.inference.devices import parse_gpu_id
from subtools.jobs.dispatch import LOCAL, Jobs
from subtools.jobs.local import available_cores
from subtools.training.experiment import Experiment

app = command_group()
logger = logging.getLogger(__name__)


@app.command(no_args_is_help=True)
def train(
    config: Config,
    data: Data,
    exp: Annotated[Path, Argument(help="The experiment folder.")],
    overrides: Overrides = None,
    gpu_id: Annotated[str, Option(help="The GPU to use; by default the first, or else the CPU.")] = "",
    threads: Threads = None,
    cmd: Annotated[str, Option(help="The dispatcher to submit the training to.")] = LOCAL,
    restart: Annotated[bool, Option("--restart", help="Set the run in EXP aside and start afresh.")] = False,
) -> None:
    """Train a model into EXP/model. Run again, it resumes, or does nothing if training has finished."""
    settings, gpu, experiment = read_config(config, overrides), parse_gpu_id(gpu_id), Experiment(exp)
    if not (jobs := Jobs(cmd=cmd)).here:
        given = {"--gpu-id": gpu, "--omp-num-threads": threads}
        flags = [f"{name}={value}" for name, value in given.items() if value is not None]
        flags += [f"--set={override}" for override in overrides or []] + ["--restart"] * restart
        logger.info(f"submitting the training; follow it in {exp / 'log/rank0.log'}")
        jobs.submit(exp / "log/train.log", ["train", *flags, str(config), str(data), str(exp)])
        return
    with experiment.held():
        prepared = prepare_training(settings, data, Jobs(threads or available_cores()))
        if experiment.is_done(settings, prepared.data) and not restart:
            logger.info(f"{exp}: training has finished already")
            return

        from subtools.training import run

        run.train(prepared.make_task, settings, prepared.data, experiment, gpu, threads, restart)

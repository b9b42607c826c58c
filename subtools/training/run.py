"""A training run from start to end: the experiment folder, the trainer, the model directory."""

import logging
from collections.abc import Callable
from typing import Any

from subtools.files import staged, write_text
from subtools.training import hardware
from subtools.training.config import TrainerConfig
from subtools.training.experiment import Experiment
from subtools.training.monitor import logging_to
from subtools.training.trainer import Task, Trainer

logger = logging.getLogger(__name__)


def train(
    make_task: Callable[[], Task],
    config: TrainerConfig,
    data: dict[str, Any],
    experiment: Experiment,
    gpu: int | None,
    threads: int | None,
    restart: bool,
) -> None:
    device = hardware.set_up(gpu, threads)  # First, so that a mistyped GPU sets no run aside.
    experiment.claim(config, data, restart)
    with logging_to(experiment.path / "log/rank0.log"):
        task = make_task()
        Trainer(task, config, experiment, device).run()
        with staged(experiment.model) as folder:
            write_text(folder / "config.yaml", config.to_yaml())
            task.write_model(folder)
        logger.info(f"the model is in {experiment.model}")

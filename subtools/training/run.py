"""One rank's part in a run: its log, the trainer, and for rank 0 the model directory."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from subtools.errors import UserError, describe
from subtools.files import staged, write_text
from subtools.inference.devices import IDLE_GPU
from subtools.training import groups, hardware
from subtools.training.attempt import Attempt, Watchdog
from subtools.training.config import TrainerConfig
from subtools.training.experiment import Experiment
from subtools.training.logs import rank_log
from subtools.training.plan import Place, Plan, check_ranks
from subtools.training.trainer import Task, Trainer

LOST_CONTACT = re.compile(r"gloo|nccl|hccl|horovod|^Dist\w*Error", re.I)
CAUSE_SECONDS = 3  # The time that the real cause gets to be recorded, before its effect is.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    make_task: Callable[[], Task]
    config: TrainerConfig
    experiment: Experiment
    plan: Plan
    attempt: Attempt | None  # Only rank 0 needs to have it from the start.

    def as_rank(self, place: Place, report: Callable[[str], object]) -> None:
        """`report(cause)` stands in for an exception when the watchdog has to end the process."""
        check_ranks(self.config.training, place.size, on_cpu=place.device == "cpu")
        device = hardware.set_up(place.device, self.plan.devices.threads)
        try:
            group = groups.join(place, self.plan)
        except (RuntimeError, ValueError) as error:
            raise UserError(f"rank {place.rank} could not reach the others: {_first_line(error)}") from None
        # Rank 0 has claimed the folder by now, so the log that is opened is not an earlier run's.
        attempt = Attempt(self.experiment.attempts / group.share(self.attempt and self.attempt.folder.name))
        with rank_log(self.experiment.log(place.rank), live=place.rank == 0), _recording(attempt, place):
            via = f" through {self.plan.solution}" * (place.size > 1)
            logger.info(f"rank {place.rank} of {place.size}{via}: {hardware.summary(device)}")
            if self.plan.devices.granted and place.device == "cpu":
                logger.warning(IDLE_GPU)
            with Watchdog(attempt, place.rank, place.size, self.plan.hang_timeout, report) as watchdog:
                task = self.make_task()
                Trainer(task, self.config, self.experiment, device, group, watchdog.beat).run()
            group.leave()
            if place.rank == 0:
                write_model(task, self.config, self.experiment.model)
                logger.info(f"the model is in {self.experiment.model}")


def write_model(task: Task, config: TrainerConfig, path: Path) -> None:
    with staged(path) as folder:
        write_text(folder / "config.yaml", config.to_yaml())
        task.write_model(folder)


@contextmanager
def _recording(attempt: Attempt, place: Place) -> Iterator[None]:
    """Log what goes wrong here, and tell the other ranks. What is raised is the first cause among them all."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | OSError):
            cause = describe(error)
            logger.error(f"stopped: {cause}", extra={"log_only": True})
        else:
            cause = f"{_first_line(error)}; see log/rank{place.rank}.log"
            logger.exception("stopped:", extra={"log_only": True})
            if place.size > 1 and LOST_CONTACT.search(_first_line(error)):
                time.sleep(CAUSE_SECONDS)
                cause = f"lost contact with another rank: {cause}"
        if place.size == 1:
            raise
        raise UserError(attempt.fail(f"rank {place.rank}: {cause}")) from None


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]

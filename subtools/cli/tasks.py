"""From a config's `task` to the code that does it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from subtools.jobs.dispatch import Jobs
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import prepare

if TYPE_CHECKING:
    from subtools.training.trainer import Task


class Prepared(NamedTuple):
    data: dict[str, Any]  # Tells this training data from other data.
    make_task: "Callable[[], Task]"  # Imports torch.


def read_config(path: Path, overrides: list[str] | None) -> SpeakerConfig:
    return SpeakerConfig.read(path, overrides or [])


def prepare_training(config: SpeakerConfig, data: Path, jobs: Jobs) -> Prepared:
    """Make whatever examples are not up to date."""
    examples = prepare(config, data, jobs)

    def make_task() -> "Task":
        from subtools.speaker.task import SpeakerTask

        return SpeakerTask(config, examples)

    return Prepared(examples.describe(), make_task)

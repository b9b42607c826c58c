"""From a config's `task` to the code that does it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from subtools.errors import UserError
from subtools.jobs.dispatch import Jobs
from subtools.training.experiment import Experiment
from subtools.training.reading import read_values

if TYPE_CHECKING:
    from subtools.asr.config import AsrConfig
    from subtools.speaker.config import SpeakerConfig
    from subtools.training.trainer import Task


class Prepared(NamedTuple):
    data: dict[str, Any]  # Tells this training data from other data.
    make_task: "Callable[[], Task]"  # Imports torch.


def read_config(path: Path, overrides: list[str] | None) -> "SpeakerConfig | AsrConfig":
    match read_values(path, overrides or []).get("task"):
        case "speaker":
            from subtools.speaker.config import SpeakerConfig

            return SpeakerConfig.read(path, overrides or [])
        case "asr":
            from subtools.asr.config import AsrConfig

            return AsrConfig.read(path, overrides or [])
    raise UserError(f"{path}: expected `task: speaker` or `task: asr`")


def prepare_training(config: "SpeakerConfig | AsrConfig", data: Path, jobs: Jobs) -> Prepared:
    """Make whatever examples are not up to date."""
    return _speaker(config, data, jobs) if config.task == "speaker" else _asr(config, data, jobs)


def reopen(experiment: Experiment, data: Path, jobs: Jobs) -> "tuple[SpeakerConfig | AsrConfig, Prepared]":
    """The config and the examples of a run that has been started."""
    config = read_config(path := experiment.path / "config.yaml", None)
    prepared = prepare_training(config, data, jobs)
    if not experiment.is_claimed(config, prepared.data):
        raise UserError(f"{experiment.path}: this run was not started with {data} and {path} as they are now")
    return config, prepared


def _speaker(config: "SpeakerConfig", data: Path, jobs: Jobs) -> Prepared:
    from subtools.speaker.examples import prepare

    def make_task() -> "Task":
        from subtools.speaker.task import SpeakerTask

        return SpeakerTask(config, examples)

    examples = prepare(config, data, jobs)
    return Prepared(examples.identity, make_task)


def _asr(config: "AsrConfig", data: Path, jobs: Jobs) -> Prepared:
    from subtools.asr.examples import prepare

    def make_task() -> "Task":
        from subtools.asr.task import AsrTask

        return AsrTask(config, examples)

    examples = prepare(config, data, jobs)
    return Prepared(examples.describe(), make_task)

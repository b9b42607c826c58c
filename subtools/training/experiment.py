"""The experiment folder: one run at a time, resumed if it is the same run, and never overwritten by another."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from subtools.data.tables import read_table, write_table
from subtools.errors import UserError
from subtools.files import first_free, locked, read_json, remove, remove_partials, write_json, write_text
from subtools.training.attempt import Attempt
from subtools.training.config import TrainerConfig

# What training and the recipes' later stages write. Anything else in the folder is the user's, and stays.
# run.json goes last: while it is here, an interrupted move is taken up again.
RUN_FILES = (
    *("checkpoints", "config.yaml", "log/rank*.log", "metrics.jsonl", "tensorboard", "report.html"),
    *("log/train.*.log", "results.json", "scores_*", "xvectors_*", "decode_*", "outputs_*", "model", "run.json"),
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def attempts(self) -> Path:
        return self.path / ".attempts"

    def log(self, rank: int) -> Path:
        return self.path / f"log/rank{rank}.log"

    @property
    def is_finished(self) -> bool:
        return self.model.exists()

    @contextmanager
    def held(self) -> Iterator[None]:
        with locked(self.path / ".lock", if_busy=f"{self.path}: another run is training here; choose another --exp"):
            remove(self.attempts)  # Any job that has outlived its submitter ends when it sees this.
            with self.written_by_job():
                remove_partials(self.path)
                remove_partials(self.checkpoints)
            yield

    def written_by_job(self) -> AbstractContextManager[None]:
        """Held by a submitted job that has rank 0, while its submitter holds the folder."""
        return locked(self.path / ".job.lock")

    def is_done(self, config: TrainerConfig, data: dict[str, Any]) -> bool:
        """Whether this very run has finished here. `data` describes the training data."""
        return self.is_finished and self.is_claimed(config, data)

    def is_claimed(self, config: TrainerConfig, data: dict[str, Any]) -> bool:
        return (self.path / "run.json").exists() and not self._changes(config, data)

    def _changes(self, config: TrainerConfig, data: dict[str, Any]) -> list[str]:
        if not isinstance(stored := read_json(file := self.path / "run.json"), dict):
            raise UserError(f"{file}: damaged; remove it, and set the run aside with --restart")
        settings, run = _with_todays_keys(stored, config) | {"data": stored.get("data")}, _identity(config, data)
        return list(differences({key: settings.get(key) for key in run}, run))

    def claim(self, config: TrainerConfig, data: dict[str, Any], restart: bool) -> Attempt:
        """Make the folder this run's, to start or to resume."""
        file = self.path / "run.json"
        if (start := getattr(config, "start_from", None)) and start.resolve() == self.model.resolve():
            raise UserError(f"{self.path}: this run would replace the model that it starts from; choose another --exp")
        has_results = self.is_finished or any(self.checkpoints.glob("*.pt"))
        if has_results and not file.exists() and not restart:
            raise UserError(f"{self.path}: holds a model or checkpoints, but no run.json; --restart sets them aside")
        changes = self._changes(config, data) if file.exists() else []
        if has_results and (changes or restart):
            shown = "".join(f"\n  {change}" for change in changes)
            if not (self.is_finished or restart):
                raise UserError(
                    f"{self.path}: holds an unfinished run with other settings; "
                    f"choose another --exp, or set that run aside with --restart{shown}"
                )
            logger.warning(f"{self.path}: the earlier run moves to {self._set_aside()}{shown}")
        write_json(file, _identity(config, data))
        write_text(self.path / "config.yaml", config.to_yaml())
        (folder := self.attempts / os.urandom(4).hex()).mkdir(parents=True)
        return Attempt(folder)

    def _set_aside(self) -> Path:
        path = self.path.resolve()
        target = first_free(path)
        for source in [source for pattern in RUN_FILES for source in path.glob(pattern)]:
            moved = target / source.relative_to(path)
            moved.parent.mkdir(parents=True, exist_ok=True)
            source.rename(moved)
        for scp in [*target.glob("xvectors_*/xvector.scp"), *target.glob("outputs_*/output.scp")]:
            entries = read_table(scp).items()
            write_table(scp, {utt: scp.parent.joinpath(*Path(entry).parts[-2:]) for utt, entry in entries})
        return target


def _identity(config: TrainerConfig, data: dict[str, Any]) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude={"monitor", "backend"}) | {"data": data}


def _with_todays_keys(stored: Any, config: object) -> Any:
    """Settings that another release wrote: a key that is new has its default, and one that is gone is left out."""
    if isinstance(stored, list) and isinstance(config, tuple) and len(stored) == len(config):
        return list(map(_with_todays_keys, stored, config))
    if not (isinstance(stored, dict) and isinstance(config, BaseModel)):
        return stored
    fields = {name: field for name, field in type(config).model_fields.items() if not field.exclude}
    defaults = {name: to_jsonable_python(field.default) for name, field in fields.items() if not field.is_required()}
    return defaults | {
        name: _with_todays_keys(stored[name], getattr(config, name)) for name in fields if name in stored
    }


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key}: {old} -> {new}"

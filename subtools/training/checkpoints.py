"""Checkpoints: all that is needed to go on as if training had never stopped."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch

from subtools.errors import UserError
from subtools.files import check_format, staged

FORMAT = 1


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step_" + "[0-9]" * 9 + ".pt"))


def save(folder: Path, state: dict[str, Any], keep: int) -> None:
    content = io.BytesIO()  # Given a file, torch reports a full disk as a puzzling RuntimeError.
    torch.save({"format": FORMAT, **state}, content)
    with staged(folder / f"step_{state['step']:09d}.pt") as partial, partial.open("wb") as file:
        file.write(content.getbuffer())
        file.flush()
        os.fsync(file.fileno())
    for old in _oldest_first(folder)[:-keep]:
        old.unlink()


def load_latest(folder: Path) -> dict[str, Any] | None:
    return _load(paths[-1]) if (paths := _oldest_first(folder)) else None


def average(folder: Path, count: int, last_step: int | None) -> tuple[dict[str, torch.Tensor], list[int]]:
    """The mean weights of the last `count` checkpoints, or of those that end with `last_step`; and their steps."""
    paths = {int(path.stem.removeprefix("step_")): path for path in _oldest_first(folder)}
    steps = [step for step in paths if last_step is None or step <= last_step][-count:]
    if len(steps) < count or last_step not in (None, *paths):
        found = f"those of steps {', '.join(map(str, paths))}" if paths else "none"
        raise UserError(f"{folder}: not the checkpoints asked for, but {found}; see monitor.keep_checkpoints")
    mean: dict[str, torch.Tensor] = {}
    for step in steps:
        for name, value in _load(paths[step])["model"].items():
            mean[name] = mean.get(name, 0) + value.double() / count if value.is_floating_point() else value
    return mean, steps


def _load(path: Path) -> dict[str, Any]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        raise UserError(f"{path}: damaged, or not a checkpoint; delete it to resume from the one before") from None
    check_format(path, state.get("format"), FORMAT)
    return state

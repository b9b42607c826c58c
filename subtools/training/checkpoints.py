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
    if not (paths := _oldest_first(folder)):
        return None
    try:
        state = torch.load(paths[-1], map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
        raise UserError(f"{paths[-1]}: damaged, or not a checkpoint; delete it to resume from the one before") from None
    check_format(paths[-1], state.get("format"), FORMAT)
    return state

"""The trainer's settings."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import Field, model_validator

from subtools.options import Options
from subtools.training.reading import read_values


class OptimizerConfig(Options):
    name: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: float = Field(1e-3, gt=0)  # At the end of the warm-up.
    weight_decay: float = Field(0.01, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)  # AdamW's first beta.
    max_grad_norm: float | None = Field(None, gt=0)


class ScheduleConfig(Options):
    warmup: float = Field(0.1, ge=0, lt=1)  # The share of the steps over which the rate rises.
    decay: Literal["cosine", "linear", "exponential", "none"] = "cosine"
    final: float = Field(0.001, gt=0, le=1)  # The last rate, as a share of the highest.

    def factor(self, step: int, steps: int) -> float:
        """The share of the learning rate for a step, counted from 0."""
        rising = round(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        done = (step - rising) / max(steps - rising - 1, 1)
        if self.decay == "exponential":
            return self.final**done
        left = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "none": 1}[self.decay]
        return self.final + (1 - self.final) * left


class TrainingConfig(Options):
    epochs: float = Field(10, gt=0)
    batch_size: int = Field(64, ge=2)  # Examples in a step.
    accumulation: int = Field(1, ge=1)  # The parts that a batch is cut into, to save memory.
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    sync_batch_norm: bool = False  # Take batch norm's statistics over all ranks. It needs GPUs.

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.batch_size < 2 * self.accumulation:
            raise ValueError("batch norm needs batch_size to be at least twice accumulation")
        return self


class MonitorConfig(Options):
    """None of these changes the weights. Intervals are in steps."""

    log_every: int | None = Field(None, gt=0)
    validate_every: int | None = Field(None, gt=0)
    checkpoint_every: int = Field(500, gt=0)
    keep_checkpoints: int = Field(3, gt=0)

    def intervals(self, steps: int) -> tuple[int, int]:
        """Of logging and validation. By default even a short run gets curves."""
        return self.log_every or min(50, math.ceil(steps / 20)), self.validate_every or min(500, math.ceil(steps / 5))


class TrainerConfig(Options):
    """What every task's config has."""

    seed: int = Field(0, ge=0, lt=2**32)
    training: TrainingConfig = TrainingConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    monitor: MonitorConfig = MonitorConfig()

    @classmethod
    def read(cls, path: Path, overrides: Sequence[str] = ()) -> Self:
        return cls.parse(read_values(path, overrides), f"{path} with --set" if overrides else path)

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)

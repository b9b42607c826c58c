"""The trainer's settings, and reading an experiment's YAML file."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, model_validator

from subtools.errors import UserError, located
from subtools.files import read_text
from subtools.options import Options, read_conf


class OptimizerConfig(Options):
    name: Literal["adamw", "sgd"] = "adamw"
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

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.batch_size < 2 * self.accumulation:
            raise ValueError("batch norm needs batch_size to be at least twice accumulation")
        return self


class MonitorConfig(Options):
    """None of these changes the weights. Intervals are in steps."""

    log_every: int = Field(50, gt=0)
    validate_every: int = Field(500, gt=0)
    checkpoint_every: int = Field(500, gt=0)
    keep_checkpoints: int = Field(3, gt=0)


class TrainerConfig(Options):
    """What every task's config has."""

    seed: int = Field(0, ge=0, lt=2**32)
    training: TrainingConfig = TrainingConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    monitor: MonitorConfig = MonitorConfig()

    @classmethod
    def read(cls, path: Path, overrides: Sequence[str] = ()) -> Self:
        """Read YAML, apply `key.sub=value` overrides, and take in the Kaldi option files that `conf` keys name."""
        values = _parse_yaml(read_text(path), path)
        if not isinstance(values, dict):
            raise UserError(f"{path}: expected `key: value` lines")
        for override in overrides:
            _apply(override, values)
        if isinstance(frontend := values.get("frontend"), dict):
            values["frontend"] = {name: _with_conf(section, path) for name, section in frontend.items()}
        return cls.parse(values, f"{path} with --set" if overrides else path)

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value}", problem_mark=key.start_mark)
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        raise UserError(f"{source}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def _apply(override: str, values: Any) -> None:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise UserError(f"--set {override}: expected key.sub=value")
    *parents, last = (int(part) if part.isdecimal() else part for part in key.strip().split("."))
    try:
        for part in parents:
            if isinstance(values, dict) and values.get(part) is None:
                values[part] = {}
            values = values[part]
        values[last] = _parse_yaml(text, f"--set {override}")
    except (IndexError, TypeError):
        raise UserError(f"--set {override}: the config has no place for {key}") from None


def _with_conf(section: Any, config: Path) -> Any:
    """The section's own keys override the file's. The file is looked for in the config's recipe, then here."""
    if not (isinstance(section, dict) and "conf" in section):
        return section
    conf = Path(str(section.pop("conf")))
    in_recipe = config.absolute().parent.parent / conf
    with located(config):
        return read_conf(in_recipe if in_recipe.exists() else conf) | section

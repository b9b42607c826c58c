"""The training loop. A task gives it batches and a loss.

A batch, with its dropout, is a function of the seed and the step, so a checkpoint needs no random state.
"""

import logging
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from subtools.errors import UserError
from subtools.jobs.local import available_cores
from subtools.training import checkpoints, hardware
from subtools.training.config import OptimizerConfig, TrainerConfig
from subtools.training.experiment import Experiment
from subtools.training.monitor import Monitor

MOST_BAD_STEPS = 5  # In a row.

logger = logging.getLogger(__name__)


class Batch(NamedTuple):
    ids: list[str]
    tensors: dict[str, Tensor]
    size: int  # What the loss is averaged over.


class Task(Protocol):
    model: nn.Module  # model(progress, **tensors) gives "loss" and other metrics, each summed over the batch.
    steps: int

    def batch(self, step: int, part: int, parts: int) -> Batch:
        """One of the equal parts of a step's batch. Together they are the same however many there are."""

    def validation(self) -> Iterable[Batch]: ...

    def after_update(self, step: int) -> None:
        """A chance to constrain the weights."""

    def write_model(self, folder: Path) -> None: ...


class _Steps(Dataset[list[Batch] | str]):
    def __init__(self, task: Task, parts: int) -> None:
        self.task, self.parts = task, parts

    def __getitem__(self, step: int) -> list[Batch] | str:
        try:
            return [self.task.batch(step, part, self.parts) for part in range(self.parts)]
        except UserError as error:
            return str(error)  # Raised in a loading process, it would arrive wrapped in a traceback.


class Trainer:
    def __init__(self, task: Task, config: TrainerConfig, experiment: Experiment, device: torch.device) -> None:
        self.task, self.config, self.experiment, self.device = task, config, experiment, device
        self.model = task.model.to(device)
        self.optimizer = _optimizer(self.model, config.optimizer)
        precision = config.training.precision
        self.bf16 = hardware.has_bf16(device) if precision == "auto" else precision == "bf16"
        self.step = 0  # Steps done.
        self.totals: dict[str, float] = {}  # Since the last line of the log.
        self.bad_steps = 0

    def run(self) -> None:
        self._resume()
        steps, every = self.task.steps, self.config.monitor
        with Monitor(self.experiment.path, self.step, steps) as monitor:
            since, examples = time.monotonic(), 0
            for batches in self._batches():
                rate = self._train_step(batches)
                self.step += 1
                examples += sum(len(batch.ids) for batch in batches)
                monitor.advance()
                if self._is_due(every.log_every) and self.totals:
                    speed = round(examples / (time.monotonic() - since))
                    monitor.record(
                        self.step, "train", _means(self.totals) | {"learning_rate": rate, "per_second": speed}
                    )
                    self.totals, since, examples = {}, time.monotonic(), 0
                if self._is_due(every.validate_every) and (totals := self._validate()):
                    monitor.record(self.step, "valid", _means(totals))
                if self._is_due(every.checkpoint_every):
                    self._save()

    def _is_due(self, interval: int) -> bool:
        return self.step % interval == 0 or self.step == self.task.steps

    def _batches(self) -> Iterator[list[Batch]]:
        """A GPU is fed by other processes. On the CPU they would only take cores from the network."""
        on_gpu = self.device.type != "cpu"
        for batches in DataLoader(
            _Steps(self.task, self.config.training.accumulation),
            batch_size=None,
            sampler=range(self.step, self.task.steps),
            num_workers=min(8, available_cores()) if on_gpu else 0,
            pin_memory=on_gpu,
        ):
            if isinstance(batches, str):
                raise UserError(batches)
            yield batches

    def _forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        tensors = {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.tensors.items()}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return self.model(progress, **tensors)

    def _train_step(self, batches: list[Batch]) -> float:
        """Update the weights, and return the learning rate."""
        rate = self.config.optimizer.learning_rate * self.config.schedule.factor(self.step, self.task.steps)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        generator = (
            torch.cuda.default_generators[self.device.index] if self.device.type == "cuda" else torch.default_generator
        )
        generator.manual_seed(int(np.random.SeedSequence([self.config.seed, self.step]).generate_state(1)[0]))
        self.model.train()
        self.optimizer.zero_grad()
        statistics = [buffer.clone() for buffer in self.model.buffers()]
        size = sum(batch.size for batch in batches)
        outputs = []
        for batch in batches:
            outputs.append(self._forward(batch, self.step / self.task.steps))
            (outputs[-1]["loss"] / size).backward()
        norm = nn.utils.get_total_norm([p.grad for p in self.model.parameters() if p.grad is not None])
        if math.isfinite(norm + sum(output["loss"].detach() for output in outputs)):
            if limit := self.config.optimizer.max_grad_norm:
                nn.utils.clip_grads_with_norm_(self.model.parameters(), limit, norm)
            self.optimizer.step()
            self.task.after_update(self.step)
            self.bad_steps = 0
            for batch, output in zip(batches, outputs):
                _add(self.totals, output, batch.size)
        else:
            self._skip(batches, statistics)
        return rate

    def _skip(self, batches: list[Batch], statistics: list[Tensor]) -> None:
        for buffer, before in zip(self.model.buffers(), statistics):  # Batch norm has already taken in the batch.
            buffer.copy_(before)
        ids = " ".join(utt for batch in batches for utt in batch.ids)
        logger.warning(f"step {self.step + 1} is skipped, since its loss or gradient is not finite: {ids}")
        self.bad_steps += 1
        if self.bad_steps == MOST_BAD_STEPS:
            raise UserError(
                f"{self.experiment.path}: the loss was not finite for {MOST_BAD_STEPS} steps in a row; "
                "lower optimizer.learning_rate, or look at the utterances in log/rank0.log"
            )

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        self.model.eval()
        totals: dict[str, float] = {}
        for batch in self.task.validation():
            _add(totals, self._forward(batch, 1.0), batch.size)
        return totals

    def _save(self) -> None:
        state = {"step": self.step, "totals": self.totals}
        state |= {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        checkpoints.save(self.experiment.checkpoints, state, self.config.monitor.keep_checkpoints)

    def _resume(self) -> None:
        if state := checkpoints.load_latest(self.experiment.checkpoints):
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.step, self.totals = state["step"], state["totals"]
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        start = f"resuming after step {self.step} of" if self.step else "training for"
        logger.info(hardware.summary(self.device))
        logger.info(f"{start} {self.task.steps} steps: {parameters:,} parameters, in {'bf16' if self.bf16 else 'fp32'}")


def _optimizer(model: nn.Module, config: OptimizerConfig) -> torch.optim.Optimizer:
    if config.name == "sgd":
        return torch.optim.SGD(
            model.parameters(), momentum=config.momentum, weight_decay=config.weight_decay, fused=True
        )
    betas = (config.momentum, 0.999)
    return torch.optim.AdamW(model.parameters(), betas=betas, weight_decay=config.weight_decay, fused=True)


def _add(totals: dict[str, float], sums: dict[str, Tensor], size: int) -> None:
    for name, value in {"size": size, **{name: total.item() for name, total in sums.items()}}.items():
        totals[name] = totals.get(name, 0) + value


def _means(totals: dict[str, float]) -> dict[str, float]:
    return {name: total / totals["size"] for name, total in totals.items() if name != "size"}

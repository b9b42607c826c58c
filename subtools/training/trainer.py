"""The training loop, which every rank runs. A task gives it batches and a loss.

A batch, with its dropout, is a function of the seed and the step, so a checkpoint needs no random state.
"""

import itertools
import logging
import math
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from subtools.errors import UserError
from subtools.jobs.processes import on_stop
from subtools.training import checkpoints, hardware
from subtools.training.batches import Batch, Shares
from subtools.training.config import TrainerConfig
from subtools.training.experiment import Experiment
from subtools.training.groups import Group
from subtools.training.monitor import Monitor
from subtools.training.optimizers import make_optimizer

MOST_BAD_STEPS = 5  # In a row.

logger = logging.getLogger(__name__)


class Task(Protocol):
    model: nn.Module  # model(progress, **tensors) gives "loss" and other metrics, each summed over the batch.
    steps: int

    def batch(self, step: int, part: int, parts: int) -> Batch:
        """One of the parts of a step's batch, which together are the same however many there are.

        Any but the first may be empty.
        """

    def validation(self) -> Iterable[Batch]: ...

    def after_update(self, step: int) -> None:
        """A chance to constrain the weights, alike on every rank."""

    def write_model(self, folder: Path) -> None: ...


class Trainer:
    def __init__(
        self,
        task: Task,
        config: TrainerConfig,
        experiment: Experiment,
        device: torch.device,
        group: Group,
        beat: Callable[[], object] = lambda: None,
    ) -> None:
        """`beat` is called as work advances, equally often on every rank."""
        self.task, self.config, self.experiment, self.device = task, config, experiment, device
        self.group, self.beat = group, beat
        self.model = task.model.to(device)
        self.optimizer = make_optimizer(self.model, config.optimizer, fused=device.type != "npu")
        precision, each = config.training.precision, config.training.accumulation
        self.bf16 = hardware.has_bf16(device) if precision == "auto" else precision == "bf16"
        self.shares = Shares(task.batch, range(group.rank * each, (group.rank + 1) * each), group.size * each)
        self.step = 0  # Steps done.
        self.totals: Counter[str] = Counter()  # Over all ranks, since the last line of the log.
        self.bad_steps = 0
        self.signalled = 0  # The signal that has asked this rank to stop.

    def run(self) -> None:
        self._resume()
        steps, every = self.task.steps, self.config.monitor
        with ExitStack() as stack:
            stack.enter_context(on_stop(lambda number: setattr(self, "signalled", number)))
            parallel = stack.enter_context(self.group.parallel(self.model, self.config.training.sync_batch_norm))
            monitor = stack.enter_context(Monitor(self.experiment.path, self.step, steps, self.group.rank == 0))
            since, examples, waited = time.monotonic(), 0.0, 0.0
            for batches in self.shares.load(range(self.step, steps), self.device):
                rate = self.config.optimizer.learning_rate * self.config.schedule.factor(self.step, steps)
                sums = self._backward(parallel, batches)
                examples, signalled = examples + sums.pop("examples"), sums.pop("signalled")
                self._update(rate, sums, batches)
                self.step += 1
                monitor.advance()
                if self._is_due(every.log_every) and self.totals:
                    seconds, waiting = time.monotonic() - since, self.shares.waited - waited
                    pace = {"per_second": round(examples / seconds, 1), "data_wait": round(waiting / seconds, 3)}
                    monitor.record(self.step, "train", _means(self.totals) | {"learning_rate": rate} | pace)
                    self.totals, since, examples, waited = Counter(), time.monotonic(), 0, self.shares.waited
                if signalled:
                    self._stop()
                if self._is_due(every.validate_every) and (totals := self._validate()):
                    monitor.record(self.step, "valid", _means(totals))
                if self._is_due(every.checkpoint_every):
                    self._save()
                self.beat()
            self.group.share(None)

    def _is_due(self, interval: int) -> bool:
        return self.step % interval == 0 or self.step == self.task.steps

    def _forward(self, model: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        tensors = {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.tensors.items()}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return model(progress, **tensors)

    def _backward(self, parallel: nn.Module, batches: list[Batch]) -> dict[str, float]:
        """Leave the gradient of the ranks' mean summed loss, and return their summed metrics."""
        parallel.train()
        self.optimizer.zero_grad()
        self.statistics = [buffer.clone() for buffer in self.model.buffers()]
        outputs = []
        for part, batch in zip(self.shares.own, batches):
            seed = np.random.SeedSequence([self.config.seed, self.step, part]).generate_state(1)[0]
            hardware.seed(self.device, int(seed))
            self.beat()
            with nullcontext() if part == self.shares.own[-1] else self.group.accumulating():
                outputs.append(self._forward(parallel, batch, self.step / self.task.steps))
                self.beat()
                (outputs[-1]["loss"] * bool(batch.ids)).backward()
        self.beat()
        self.group.average_gradients()
        sums: Counter[str] = Counter(examples=sum(len(batch.ids) for batch in batches), signalled=self.signalled)
        for batch, output in zip(batches, outputs):
            sums.update(_sums(output, batch))
        names = sorted(sums)
        return dict(
            zip(names, self.group.sum(torch.tensor([sums[name] for name in names], dtype=torch.float64)).tolist())
        )

    def _update(self, rate: float, sums: dict[str, float], batches: list[Batch]) -> None:
        gradients = [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]
        scale = self.group.size / sums["size"]
        norm = nn.utils.get_total_norm(gradients).item() * scale
        if not math.isfinite(norm + sums["loss"]):
            self._skip(batches)
            return
        if (limit := self.config.optimizer.max_grad_norm) and norm > limit:
            scale *= limit / norm
        torch._foreach_mul_(gradients, scale)
        for settings in self.optimizer.param_groups:
            settings["lr"] = rate
        self.optimizer.step()
        self.task.after_update(self.step)
        self.bad_steps = 0
        self.totals.update(sums)

    def _skip(self, batches: list[Batch]) -> None:
        for buffer, before in zip(self.model.buffers(), self.statistics):  # Batch norm has already taken in the batch.
            buffer.copy_(before)
        ids = " ".join(self.group.gather(" ".join(utt for batch in batches for utt in batch.ids)))
        logger.warning(f"step {self.step + 1} is skipped, since its loss or gradient is not finite: {ids}")
        self.bad_steps += 1
        if self.bad_steps == MOST_BAD_STEPS:
            raise UserError(
                f"{self.experiment.path}: the loss was not finite for {MOST_BAD_STEPS} steps in a row; "
                "lower optimizer.learning_rate, or look at the utterances in log/rank0.log"
            )

    @torch.no_grad()
    def _validate(self) -> Counter[str]:
        """The ranks take the batches in turn, all with the batch-norm statistics of rank 0, which are the ones kept."""
        self.model.load_state_dict(self.group.share(self.model.state_dict()))
        self.model.eval()
        sums = []
        for index, batch in enumerate(self.task.validation()):
            if index % self.group.size == self.group.rank:
                sums.append(_sums(self._forward(self.model, batch, 1.0), batch))
            self.beat()
        totals: Counter[str] = Counter()
        for one in itertools.chain(*self.group.gather(sums)):
            totals.update(one)
        return totals

    def _save(self) -> None:
        if self.group.rank == 0:
            state = {"step": self.step, "totals": dict(self.totals)}
            state |= {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
            checkpoints.save(self.experiment.checkpoints, state, self.config.monitor.keep_checkpoints)

    def _stop(self) -> None:
        number = max(self.group.gather(self.signalled))
        self._save()
        logger.warning(
            f"stopped by {signal.Signals(number).name}, with a checkpoint at step {self.step}; run again to resume"
        )
        self.group.share(None)
        raise SystemExit(128 + number)

    def _resume(self) -> None:
        """Rank 0 decides where all start."""
        state = checkpoints.load_latest(self.experiment.checkpoints) if self.group.rank == 0 else None
        self.beat()
        state = self.group.share(state or {"model": self.model.state_dict()})
        self.model.load_state_dict(state["model"])
        if "step" in state:
            self.optimizer.load_state_dict(state["optimizer"])
            self.step, self.totals = state["step"], Counter(state["totals"])
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        start = f"resuming after step {self.step} of" if self.step else "training for"
        logger.info(f"{start} {self.task.steps} steps: {parameters:,} parameters, in {'bf16' if self.bf16 else 'fp32'}")


def _sums(outputs: dict[str, Tensor], batch: Batch) -> dict[str, float]:
    return {"size": batch.size} | {name: total.item() if batch.ids else 0 for name, total in outputs.items()}


def _means(totals: Mapping[str, float]) -> dict[str, float]:
    return {name: totals[name] / totals["size"] for name in ("loss", *totals) if name != "size"}

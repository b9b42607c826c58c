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

from subtools.jobs.processes import on_stop
from subtools.training import checkpoints, hardware
from subtools.training.batches import Batch, Shares
from subtools.training.config import TrainerConfig
from subtools.training.experiment import Experiment
from subtools.training.groups import Group
from subtools.training.ledger import Entry, Ledger
from subtools.training.monitor import Monitor
from subtools.training.optimizers import make_optimizer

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
        precision, each = config.training.precision, config.training.accumulation
        self.bf16 = hardware.has_bf16(device) if precision == "auto" else precision == "bf16"
        self.optimizer = make_optimizer(self.model, config.optimizer, fused=device.type != "npu", bf16=self.bf16)
        self.shares = Shares(task.batch, range(group.rank * each, (group.rank + 1) * each), group.size * each)
        self.step = 0  # Steps done.
        self.ledger = Ledger(group, experiment.path)
        self.signalled = 0  # The signal that has asked this rank to stop.

    def run(self) -> None:
        self._resume()
        steps, ledger = self.task.steps, self.ledger
        log_every, validate_every = self.config.monitor.intervals(steps)
        with ExitStack() as stack:
            stack.enter_context(on_stop(lambda number: setattr(self, "signalled", number)))
            parallel = stack.enter_context(self.group.parallel(self.model, self.config.training.sync_batch_norm))
            monitor = stack.enter_context(Monitor(self.experiment.path, self.step, steps, self.group.rank == 0))
            since, examples, waited = time.monotonic(), 0, 0.0
            for batches in self.shares.load(range(self.step, steps), self.device):
                count, signalled = self.take_step(parallel, batches)
                examples += count
                monitor.advance()
                if self._is_due(log_every):
                    ledger.settle()
                    seconds, waiting = time.monotonic() - since, self.shares.waited - waited
                    pace = {"per_second": round(examples / seconds, 1), "data_wait": round(waiting / seconds, 3)}
                    if ledger.totals:
                        rate = {"learning_rate": self.optimizer.param_groups[0]["lr"]}
                        monitor.record(self.step, "train", _means(ledger.totals) | rate | pace)
                    ledger.totals, since, examples, waited = Counter(), time.monotonic(), 0, self.shares.waited
                if self._is_due(validate_every) and (totals := self._validate()):
                    monitor.record(self.step, "valid", _means(totals))
                if signalled:
                    self._stop()
                if self._is_due(self.config.monitor.checkpoint_every):
                    self._save()
                self.beat()
            self.group.share(None)

    def take_step(self, parallel: nn.Module, batches: list[Batch]) -> tuple[int, bool]:
        """Returns the examples of all ranks, and whether any was asked to stop. Nothing is read from the device."""
        buffers_before = [buffer.clone() for buffer in self.model.buffers()]
        sums = self._backward(parallel, batches)
        ids = [utt for batch in batches for utt in batch.ids]
        counts = torch.tensor([len(ids), sum(batch.size for batch in batches), self.signalled], dtype=torch.float64)
        examples, size, signalled = map(int, self.group.sum(counts).tolist())
        is_finite = self._update(self.group.size / size)
        for buffer, before in zip(self.model.buffers(), buffers_before):  # Batch norm has already taken in the batch.
            torch.where(is_finite, buffer, before, out=buffer)
        self.task.after_update(self.step)
        self.step += 1
        self.ledger.entries.append(Entry(self.step, ids, sums, size, is_finite))
        return examples, bool(signalled)

    def _is_due(self, interval: int) -> bool:
        return self.step % interval == 0 or self.step == self.task.steps

    def _forward(self, model: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        tensors = {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.tensors.items()}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return model(progress, **tensors)

    def _backward(self, parallel: nn.Module, batches: list[Batch]) -> dict[str, Tensor]:
        """Leave the gradient of the ranks' mean summed loss, and return this rank's summed metrics."""
        parallel.train()
        self.optimizer.zero_grad()
        sums: dict[str, Tensor] = {}
        for part, batch in zip(self.shares.own, batches):
            seed = np.random.SeedSequence([self.config.seed, self.step, part]).generate_state(1)[0]
            hardware.seed(self.device, int(seed))
            self.beat()
            with nullcontext() if part == self.shares.own[-1] else self.group.accumulating():
                outputs = self._forward(parallel, batch, self.step / self.task.steps)
                self.beat()
                # A loss that is not finite spoils the gradient, which is how the other ranks learn of it.
                outputs["loss"].backward(outputs["loss"].detach() * 0 + bool(batch.ids))
            sums = {name: sums.get(name, 0) + total.detach() * bool(batch.ids) for name, total in outputs.items()}
        self.beat()
        self.group.average_gradients()
        return sums

    def _update(self, scale: float) -> Tensor:
        """Returns whether the gradient was finite. If not, zeros have stood in for it."""
        gradients = [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]
        norm, limit = nn.utils.get_total_norm(gradients), self.config.optimizer.max_grad_norm or math.inf
        torch._foreach_mul_(gradients, (limit / norm).clamp(max=scale).where(is_finite := norm.isfinite(), 0))
        for gradient in gradients:
            gradient.nan_to_num_()
        rate = self.config.optimizer.learning_rate * self.config.schedule.factor(self.step, self.task.steps)
        for settings in self.optimizer.param_groups:
            settings["lr"] = rate
        self.optimizer.step()
        return is_finite

    @torch.no_grad()
    def _validate(self) -> Counter[str]:
        """The ranks take the batches in turn, all with the batch-norm statistics of rank 0, which are the ones kept."""
        self.model.load_state_dict(self.group.share(self.model.state_dict()))
        self.model.eval()
        sums = []
        for index, batch in enumerate(self.task.validation()):
            if index % self.group.size == self.group.rank:
                outputs = self._forward(self.model, batch, 1.0)
                sums.append({"size": batch.size} | {name: total.item() for name, total in outputs.items()})
            self.beat()
        totals: Counter[str] = Counter()
        for one in itertools.chain(*self.group.gather(sums)):
            totals.update(one)
        return totals

    def _save(self) -> None:
        self.ledger.settle()
        if self.group.rank == 0:
            state = {"step": self.step, "totals": dict(self.ledger.totals)}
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
            self.step, self.ledger.totals = state["step"], Counter(state["totals"])
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        start = f"resuming after step {self.step} of" if self.step else "training for"
        logger.info(f"{start} {self.task.steps} steps: {parameters:,} parameters, in {'bf16' if self.bf16 else 'fp32'}")


def _means(totals: Mapping[str, float]) -> dict[str, float]:
    return {name: totals[name] / totals["size"] for name in ("loss", *totals) if name != "size"}

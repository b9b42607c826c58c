"""A rank's share of each step's batch."""

import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from subtools.errors import UserError
from subtools.jobs.processes import STOP_SIGNALS, end_with_parent

MOST_LOADERS = 8


class Batch(NamedTuple):
    ids: list[str]
    tensors: dict[str, Tensor]
    size: int  # What the loss is averaged over.


class Shares(Dataset[list[Batch] | str]):
    """`make(step, part, parts)` for this rank's parts, `own`."""

    def __init__(self, make: Callable[[int, int, int], Batch], own: range, parts: int) -> None:
        self.make, self.own, self.parts = make, own, parts
        self.waited = 0.0  # The seconds for which `load` has kept its caller waiting.

    def __getitem__(self, step: int) -> list[Batch] | str:
        try:
            batches = [self.make(step, part, self.parts) for part in self.own]
            # Every rank must take part in every pass. One with no examples runs another's, and counts them for nothing.
            return [one if one.ids else Batch([], self.make(step, 0, self.parts).tensors, 0) for one in batches]
        except UserError as error:
            return str(error)  # Raised in a loading process, it would arrive wrapped in a traceback.

    def load(self, steps: range, device: torch.device) -> Iterator[list[Batch]]:
        """A GPU is fed by other processes, on all the rank's cores but one. On the CPU they would only slow it."""
        loaders = 0 if device.type == "cpu" else min(MOST_LOADERS, max(torch.get_num_threads() - 1, 1))
        asked = time.monotonic()
        for batches in DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=loaders,
            pin_memory=device.type == "cuda",
            worker_init_fn=_outlast_signals,
        ):
            if isinstance(batches, str):
                raise UserError(batches)
            self.waited += time.monotonic() - asked
            yield batches
            asked = time.monotonic()


def _outlast_signals(_: int) -> None:
    """A scheduler signals every process, and the trainer needs its loaders until it has saved a checkpoint."""
    end_with_parent(signal.SIGKILL)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

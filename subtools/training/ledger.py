"""The steps' figures. They stay on the device until someone needs them, so that no step waits for it."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from subtools.errors import UserError
from subtools.training.groups import Group

MOST_BAD_STEPS = 5  # In a row.

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    step: int  # Counted from 1.
    ids: list[str]  # Of this rank's examples,
    sums: dict[str, Tensor]  # and their metrics.
    size: int  # Over all ranks.
    is_finite: Tensor  # Alike on all ranks.


class Ledger:
    def __init__(self, group: Group, folder: Path) -> None:
        self._group, self._folder, self._bad_steps = group, folder, 0
        self.entries: list[Entry] = []
        self.totals: Counter[str] = Counter()  # Of the settled steps of all ranks, since the last line of the log.

    def settle(self) -> None:
        """Read the entries, on all ranks at once."""
        entries, self.entries = self.entries, []
        if not entries:
            return
        rows = torch.stack([torch.stack([entry.is_finite, *entry.sums.values()]) for entry in entries])
        for entry, (is_finite, *sums) in zip(entries, self._group.sum(rows.cpu().double()).tolist()):
            self._bad_steps = 0 if is_finite else self._bad_steps + 1
            if is_finite:
                self.totals.update(dict(zip(entry.sums, sums)), size=entry.size)
            else:
                self._report(entry)

    def _report(self, entry: Entry) -> None:
        ids = " ".join(self._group.gather(" ".join(entry.ids)))
        logger.warning(f"step {entry.step} is skipped, since its loss or gradient is not finite: {ids}")
        if self._bad_steps == MOST_BAD_STEPS:
            raise UserError(
                f"{self._folder}: the loss was not finite for {MOST_BAD_STEPS} steps in a row; "
                "lower optimizer.learning_rate, or look at the utterances in log/rank0.log"
            )

"""Showing how training goes: a bar on a terminal, plain lines in the log, metrics.jsonl and TensorBoard events."""

import json
import logging
import sys
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from subtools.files import read_text, write_text

logger = logging.getLogger(__name__)


class Monitor(ExitStack):
    """For steps `first` to `steps`. Whatever an earlier attempt recorded after `first` is dropped.

    Only the leading rank keeps the files and shows the bar.
    """

    def __init__(self, folder: Path, first: int, steps: int, leads: bool) -> None:
        super().__init__()
        self._first, self._steps, self._started = first, steps, time.monotonic()
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left {task.description}")
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("", total=steps, completed=first)
        self._leads = leads
        if not leads:
            return
        file = folder / "metrics.jsonl"
        lines = read_text(file).split("\n")[:-1] if file.exists() else []  # The last may have been cut short.
        write_text(file, "".join(f"{line}\n" for line in lines if json.loads(line)["step"] <= first))
        self._metrics = self.enter_context(file.open("a", buffering=1))
        # TensorBoard's own writer has a thread, which a full disk ends with a traceback.
        (events := folder / f"tensorboard/events.out.tfevents.{time.time():.6f}").parent.mkdir(exist_ok=True)
        self._events = RecordWriter(self.enter_context(events.open("wb")))
        self._add_event(step=first + 1, file_version="brain.Event:2")
        self._add_event(step=first + 1, session_log={"status": "START"})  # It hides an earlier attempt's later steps.
        if sys.stderr.isatty():
            self.enter_context(self._bar)

    def _add_event(self, **fields: object) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()

    def advance(self) -> None:
        self._bar.advance(self._task)

    def record(self, step: int, split: str, metrics: dict[str, float]) -> None:
        if self._leads:
            self._metrics.write(json.dumps({"step": step, "split": split, **metrics}) + "\n")
            values = [{"tag": f"{split}/{name}", "simple_value": value} for name, value in metrics.items()]
            self._add_event(step=step, summary={"value": values})
        figures = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        left = timedelta(
            seconds=round((time.monotonic() - self._started) * (self._steps - step) / (step - self._first))
        )
        on_bar = split == "train" and self._bar.live.is_started
        if on_bar:
            self._bar.update(self._task, description=f" loss {metrics['loss']:.3f}")
        logger.info(f"step {step}/{self._steps} {split}: {figures}; {left} left", extra={"log_only": on_bar})

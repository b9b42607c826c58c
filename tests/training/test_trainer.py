"""The trainer on a task small enough to reason about."""

import json
import logging
import subprocess
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.testing import assert_close

from subtools.errors import UserError
from subtools.files import locked
from subtools.training.config import ScheduleConfig, TrainerConfig
from subtools.training.experiment import Experiment
from subtools.training.groups import Group
from subtools.training.trainer import Batch, Trainer


class Regression(nn.Module):
    def __init__(self, noisy):
        super().__init__()
        self.layers = nn.Sequential(*[nn.BatchNorm1d(3), nn.Dropout(0.2)] * noisy, nn.Linear(3, 1))

    def forward(self, progress, x):
        return {"loss": (self.layers(x)[:, 0] - x.sum(dim=1)).square().sum()}


class Task:
    steps = 30

    def __init__(self, noisy=True, crash_at=None, nan_at=()):
        torch.manual_seed(0)
        self.model, self.crash_at, self.nan_at = Regression(noisy), crash_at, nan_at

    def after_update(self, step):
        pass

    def batch(self, step, part, parts):
        if step == self.crash_at:
            raise KeyboardInterrupt
        x = torch.randn(10, 3, generator=torch.Generator().manual_seed(step))[part::parts]
        return Batch([f"utt{step}"], {"x": x * (torch.nan if step in self.nan_at else 1)}, len(x))

    def validation(self):
        return [self.batch(1000, 0, 1)]


def train(task, folder="exp", **sections):
    monitor = {"log_every": 4, "validate_every": 10, "checkpoint_every": 7, "keep_checkpoints": 2}
    config = TrainerConfig.parse({"monitor": monitor, "optimizer": {"learning_rate": 0.1}} | sections, "test")
    Trainer(task, config, Experiment(Path(folder)), torch.device("cpu"), Group()).run()
    return task.model.state_dict()


def metrics(folder):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) | {"per_second": None, "data_wait": None} for line in lines]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_resuming_is_exact(precision, optimizer):
    sections = {"training": {"precision": precision}, "optimizer": {"name": optimizer, "max_grad_norm": 1}}
    unbroken = train(Task(), "unbroken", **sections)
    for step in (3, 13, 28):
        with pytest.raises(KeyboardInterrupt):
            train(Task(crash_at=step), **sections)
    assert_close(train(Task(), **sections), unbroken, rtol=0, atol=0)
    assert metrics("exp") == metrics("unbroken")
    assert [event.step for event in EventAccumulator("exp/tensorboard").Reload().Scalars("valid/loss")] == [10, 20, 30]
    assert sorted(file.name for file in Path("exp/checkpoints").iterdir()) == ["step_000000028.pt", "step_000000030.pt"]


def test_it_learns_and_says_so_in_both_formats():
    train(Task(noisy=False))
    valid = [row for row in metrics("exp") if row["split"] == "valid"]
    assert [row["step"] for row in valid] == [10, 20, 30]
    assert valid[-1]["loss"] < valid[0]["loss"] / 3
    events = EventAccumulator("exp/tensorboard").Reload().Scalars("valid/loss")
    assert [event.value for event in events] == pytest.approx([row["loss"] for row in valid])


def test_accumulation_gives_the_whole_batchs_update():
    sgd = {"name": "sgd", "learning_rate": 0.01}
    whole = train(Task(noisy=False), "whole", training={"precision": "fp32"}, optimizer=sgd)
    assert_close(train(Task(noisy=False), training={"precision": "fp32", "accumulation": 3}, optimizer=sgd), whole)


def test_batches_that_are_not_finite(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("subtools"), "propagate", True)
    assert all(value.isfinite().all() for value in train(Task(nan_at=[5, 6, 20])).values())
    assert "not finite: utt20" in caplog.text
    with pytest.raises(UserError, match="5 steps in a row"):
        train(Task(nan_at=range(9, 30)), "diverged")


@pytest.mark.parametrize(
    ("content", "message"), [({"format": 99}, "format version 99"), ({"format": 1, "code": print}, "not a checkpoint")]
)
def test_foreign_checkpoints_are_refused(content, message):
    Path("exp/checkpoints").mkdir(parents=True)
    torch.save(content, "exp/checkpoints/step_000000007.pt")
    with pytest.raises(UserError, match=message):
        train(Task())


@pytest.mark.parametrize("decay", ["cosine", "linear", "exponential"])
def test_the_rate_rises_and_then_falls(decay):
    factors = [ScheduleConfig(warmup=0.1, decay=decay, final=0.01).factor(step, 100) for step in range(100)]
    assert factors[:10] == pytest.approx([n / 10 for n in range(1, 11)])
    assert factors[10:] == sorted(factors[10:], reverse=True)
    assert (factors[10], factors[-1]) == pytest.approx((1, 0.01))


def test_a_lock_whose_holder_is_about_to_end_is_not_busy():
    with subprocess.Popen(["flock", "lock", "-c", "echo held; sleep 0.3"], stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with locked(Path("lock"), if_busy="busy"):
            assert subprocess.call(["flock", "--nonblock", "lock", "true"]) == 1

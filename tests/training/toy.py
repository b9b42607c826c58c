"""`subtools train` on a task that takes no time, with the real launcher and trainer: `python toy.py EXP [options]`.

FAULT="PART STEP CODE" runs CODE in the rank that is given that part, in the forward pass of that step.
"""

import os
import signal  # noqa: F401
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn

from subtools import cli
from subtools.cli import tasks, train
from subtools.training.config import TrainerConfig
from subtools.training.trainer import Batch

CONFIG = {
    "training": {"precision": "fp32"},
    "optimizer": {"learning_rate": 0.01, "max_grad_norm": 3},
    "monitor": {"log_every": 4, "validate_every": 10, "checkpoint_every": 7},
}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        noisy = [nn.BatchNorm1d(50), nn.Dropout(0.2)] * ("NOISY" in os.environ)
        self.layers = nn.Sequential(nn.Linear(3, 50), *noisy, nn.Tanh(), nn.Linear(50, 1))
        self.unused = nn.Linear(2, 2)

    def forward(self, progress, x, fault):
        if fault:
            exec(os.environ["FAULT"].split(maxsplit=2)[2])
        return {"loss": (self.layers(x)[:, 0] - x.sum(dim=1).sin()).square().sum()}


class Task:
    """A batch has from one to seven utterances of unequal length, so some ranks get little, and some nothing."""

    steps = 30

    def __init__(self):
        torch.manual_seed(0)
        self.model = Network()

    def batch(self, step, part, parts):
        generator = torch.Generator().manual_seed(step)
        utterances = [torch.randn(2 + number, 3, generator=generator) for number in range(1 + step % 7)]
        ids = range(len(utterances))[part::parts]
        x = torch.cat([torch.empty(0, 3), *utterances[part::parts]])
        fault = os.environ.get("FAULT", "").split()[:2] == [str(part), str(step)]
        return Batch([f"utt{step}-{number}" for number in ids], {"x": x, "fault": torch.tensor(fault)}, len(x))

    def validation(self):
        return [self.batch(step, 0, 1) for step in (100, 101)]

    def after_update(self, step):
        with torch.no_grad():
            self.model.layers[0].weight.clamp_(-0.5, 0.5)

    def write_model(self, folder):
        threads = subprocess.getoutput(f"ps -L -o comm= -p {os.getpid()}")
        assert "pt_gloo" not in threads, "left running, they can abort the process as it ends"
        torch.save(self.model.state_dict(), folder / "weights.pt")


def pause():
    """For a FAULT: let the test act while every rank is in the middle of a step."""
    Path("paused").touch()
    while Path("paused").exists():
        time.sleep(0.01)


def main():
    Path(file := f"toy.{os.getpid()}.yaml").write_text(str(CONFIG))
    train.read_config = lambda path, overrides: TrainerConfig.read(path, overrides or [])
    train.prepare_training = lambda *_: tasks.Prepared({}, Task)
    sys.argv[1:1] = ["train", file, "data"]
    cli.main()


if __name__ == "__main__":
    main()

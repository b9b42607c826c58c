"""A step never reads from its device. torch's fake tensors have shapes but no values, so any reading raises."""

from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from subtools.nn import fused
from subtools.nn.tdnnf import constrain
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.task import Classifier
from subtools.training.batches import Batch
from subtools.training.experiment import Experiment
from subtools.training.groups import Group
from subtools.training.trainer import Trainer

FACTORISED = {"layers": [{"dim": 8, "kernel": 3}, {"dim": 8, "kernel": 3, "bottleneck": 4, "residual": True}]}
ECAPA = {"name": "ecapa", "channels": 8, "dilations": [2], "bottleneck": 4, "pooled_dim": 8}
CASES = [
    {"network": FACTORISED, "head": {"type": "softmax", "hidden": [8]}, "optimizer": {"name": "muon"}},
    {"network": ECAPA, "head": {"sub_centres": 2}, "optimizer": {"max_grad_norm": 1}},
    {"network": {"name": "resnet", "channels": 2, "blocks": [1, 1]}, "head": {"type": "am"}},
]


class Task:
    steps, batch = 10, None

    def __init__(self, config):
        self.model = Classifier(config, speakers=3)

    def after_update(self, step):
        constrain(self.model, step)


@pytest.mark.parametrize("sections", CASES)
def test_a_step_needs_no_value_from_the_device(sections, monkeypatch):
    monkeypatch.setattr(fused, "MOST_THREADS", 0)  # Its kernels are for the CPU alone.
    monkeypatch.setattr(torch.nn.Module, "to", lambda self, *_, **__: self)  # Fake parameters cannot be moved.
    training = {"precision": "bf16", "accumulation": 2}
    config = SpeakerConfig.parse({"task": "speaker", "training": training} | sections, "test")
    with FakeTensorMode(allow_non_fake_inputs=True):
        task = Task(config)
        tensors = {"frames": torch.randn(2, 20, config.frontend.features.dim), "labels": torch.randint(3, (2,))}
    trainer = Trainer(task, config, Experiment(Path("exp")), torch.device("cpu"), Group())
    assert trainer.take_step(trainer.model, [Batch(["a", "b"], tensors, 2)] * 2) == (4, False)
    with pytest.raises(DataDependentOutputException):
        trainer.ledger.settle()

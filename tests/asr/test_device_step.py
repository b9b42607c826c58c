"""The step that a GPU takes, without one."""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from subtools.asr.config import AsrConfig
from subtools.asr.examples import prepare
from subtools.asr.task import AsrTask
from subtools.jobs.dispatch import Jobs
from subtools.nn import lfmmi


@pytest.fixture
def task(recogniser):
    config = AsrConfig.read(recogniser / "tiny.yaml")
    return AsrTask(config, prepare(config, recogniser / "train", Jobs()))


def test_tensor_operations_give_the_loss_and_gradients_of_the_compiled_loops(task, monkeypatch):
    torch.nn.init.normal_(task.objective.network.output[-1].weight, std=0.3)
    batch, results = task.batch(3, 0, 1), []
    for compiled_for in (["cpu"], []):
        monkeypatch.setattr(lfmmi, "COMPILED_FOR", compiled_for)
        loss = task.model(0, **batch.tensors)["loss"] / batch.size
        results.append((loss, torch.autograd.grad(loss, list(task.model.parameters()))))
    assert_close(*results, atol=1e-4, rtol=1e-4)


class NothingFromTheHost(TorchDispatchMode):
    """A copy to the device waits for it too. A single number travels with the operation."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), operation
        return operation(*arguments, **keywords or {})


def test_a_step_neither_reads_from_the_device_nor_copies_to_it(task, monkeypatch):
    """Meta tensors have shapes and no values, so any reading of one fails."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It does not know the device.
    model, tensors = task.model.to("meta"), {name: one.to("meta") for name, one in task.batch(0, 0, 1).tensors.items()}
    tensors["times"] = tensors["times"][:3]
    model(0.5, **tensors)  # The denominator moves, once.
    with NothingFromTheHost():
        model(0.5, **tensors)["loss"].backward()
        task.after_update(0)
    assert all(parameter.grad.is_meta for parameter in model.parameters())

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from subtools.training import optimizers
from subtools.training.config import OptimizerConfig


def test_muon_is_torchs_for_matrices_and_adamw_for_the_rest():
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(8, 20), nn.Linear(20, 8), nn.Linear(8, 20), nn.Conv1d(2, 3, 3))
    ours, theirs = copy.deepcopy(first), copy.deepcopy(first)
    options = {"lr": 1e-3, "weight_decay": 2}
    matrices, others = ([p for p in theirs.parameters() if (p.ndim == 2) == wanted] for wanted in (True, False))
    steppers = [
        optimizers.make_optimizer(ours, OptimizerConfig(name="muon", weight_decay=2), fused=True, bf16=True),
        torch.optim.Muon(matrices, ns_steps=optimizers.ITERATIONS, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(others, **options),
    ]
    for _ in range(4):
        for mine, other in zip(ours.parameters(), theirs.parameters()):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in steppers:
            optimizer.step()
    for start, mine, other in zip(first.parameters(), ours.parameters(), theirs.parameters()):
        assert (mine - other).norm() < 0.03 * (other - start).norm()


@pytest.mark.parametrize("shape", [(6, 30), (30, 6)])
def test_singular_values_are_evened_out_and_zero_stays_zero(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    uneven = left * torch.tensor([100, 50, 20, 10, 5, 3]) @ right
    even, zero = optimizers.orthogonalised(torch.stack([uneven, uneven * 0]), bf16=True)
    assert_close(left.T @ even @ right.T, torch.eye(6), atol=0.35, rtol=0)
    assert not zero.any()

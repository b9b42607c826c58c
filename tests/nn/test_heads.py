import math

import pytest
import torch

from subtools.nn.config import HeadConfig
from subtools.nn.heads import Head


@pytest.mark.parametrize(
    ("kind", "progress", "target"),
    [("am", 1, math.cos(1) - 0.3), ("aam", 1, math.cos(1.3)), ("aam", 0.25, math.cos(1.15)), ("aam", 0, math.cos(1))],
)
def test_margins(kind, progress, target):
    head = Head(2, 2, HeadConfig(type=kind, scale=10, margin=0.3, margin_warmup=0.5))
    head.classifier.weight.data = 3 * torch.eye(2)
    loss, correct = head(5 * torch.tensor([[math.cos(1), math.sin(1)]]), torch.tensor([0]), progress)
    assert loss.item() == pytest.approx(math.log1p(math.exp(10 * (math.sin(1) - target))), rel=1e-4)
    assert correct == 0


def test_the_aam_loss_rises_with_the_angle_and_has_finite_gradients():
    head = Head(3, 2, HeadConfig(margin=0.5))
    head.classifier.weight.data = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    angles = torch.linspace(0, math.pi, 50, requires_grad=True)
    points = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=1)
    losses = torch.stack([head(point[None], torch.tensor([0]), 1)[0] for point in points])
    losses.sum().backward()
    assert (losses.diff() >= 0).all() and angles.grad.isfinite().all()


def test_the_margin_waits_and_then_rises():
    config = HeadConfig(margin=0.2, margin_delay=0.1, margin_warmup=0.3)
    assert [config.margin_at(progress) for progress in (0, 0.1, 0.2, 0.3, 1)] == pytest.approx([0, 0, 0.1, 0.2, 0.2])
    assert HeadConfig(margin=0.5).margin_at(0) == 0.5


def test_only_the_nearest_sub_centre_counts():
    nearest, farther = torch.eye(2), torch.tensor([[-1.0, 0], [0, -1]])
    plain, split = Head(2, 2, HeadConfig()), Head(2, 2, HeadConfig(sub_centres=2))
    plain.classifier.weight.data = nearest
    split.classifier.weight.data = torch.stack([nearest[0], farther[0], farther[1], nearest[1]])
    arguments = torch.tensor([[1.0, 0.9], [0.5, 0.6]]), torch.tensor([0, 0]), 1
    torch.testing.assert_close(split(*arguments), plain(*arguments))

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from subtools.nn.config import HeadConfig, TdnnLayerConfig, XvectorConfig
from subtools.nn.heads import Head
from subtools.nn.layers import Tdnn
from subtools.nn.xvector import Xvector

SMALL = st.integers(1, 3)
LAYERS = st.builds(TdnnLayerConfig, dim=st.just(8), kernel=st.integers(1, 5), dilation=SMALL, stride=SMALL)


@given(config=LAYERS, frames=st.integers(13, 30))
def test_a_tdnn_layer_is_a_convolution(config, frames):
    torch.manual_seed(0)
    layer, inputs = Tdnn(4, config), torch.randn(2, frames, 4)
    weight = layer.affine.weight.unflatten(1, (config.kernel, 4)).mT
    expected = functional.conv1d(inputs.mT, weight, layer.affine.bias, config.stride, dilation=config.dilation)
    assert_close(layer(inputs), functional.batch_norm(expected.relu(), None, None, training=True).mT, atol=2e-3, rtol=0)


@given(layers=st.lists(LAYERS, min_size=1, max_size=3), extra=st.lists(st.integers(1, 40), min_size=2, max_size=4))
def test_padding_does_not_change_an_embedding(layers, extra):
    torch.manual_seed(0)
    layers[1:] = [layer.model_copy(update={"residual": True}) for layer in layers[1:]]
    config = XvectorConfig(layers=layers, embedding_dim=6)
    network = Xvector(4, config).eval()
    inputs = [torch.randn(config.context + count, 4) for count in extra]
    padded = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True, padding_value=1e3)
    together = network(padded, torch.tensor([len(frames) for frames in inputs]))
    assert_close(together, torch.cat([network(frames[None]) for frames in inputs]), atol=1e-5, rtol=0)


def test_the_default_shape_is_snyders():
    """Their table 1, for 24 features: 15 frames of context, and 4.2 million parameters up to the embedding."""
    config = XvectorConfig()
    shapes = [tuple(module.weight.shape) for module in Xvector(24, config).modules() if hasattr(module, "in_features")]
    assert shapes == [(512, 120), (512, 1536), (512, 1536), (512, 512), (1500, 512), (512, 3000)]
    assert config.context + 1 == 15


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

"""The kernels for bf16 training on a CPU, against torch's own operations in float64."""

import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from subtools.nn import fused
from subtools.nn.config import EcapaConfig, ResnetConfig, XvectorConfig
from subtools.nn.networks import speaker_network

SHAPES = st.tuples(st.integers(1, 3), st.integers(4, 20), st.integers(1, 70))
LAYERS = [{"dim": 20, "kernel": 3, "stride": 2}, {"dim": 20, "kernel": 3, "bottleneck": 8, "residual": True}]
NETWORKS = {
    "residual last": XvectorConfig(convolutions=[{"channels": 3, "time_stride": 2}], layers=LAYERS),
    "statistics": XvectorConfig(layers=[*LAYERS, {"dim": 33}]),
    "attentive": XvectorConfig(layers=[*LAYERS, {"dim": 33}], pooling="attentive"),
    "ecapa": EcapaConfig(channels=32, dilations=[2], bottleneck=8, pooled_dim=24),
    "resnet": ResnetConfig(channels=32, blocks=[1, 1]),
}


def error(ours, exact):
    return ((ours.double() - exact).norm() / exact.norm().clamp(min=1e-3)).item()


def assert_agree(ours, plain, inputs, limit=0.01):
    """In their results and in every gradient."""
    found = []
    for function, values in ((ours, inputs), (plain, [one.double() for one in inputs])):
        leaves = [one.clone().requires_grad_() for one in values]
        result = function(*(leaf.clone() for leaf in leaves))
        weights = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
        found.append([result, *torch.autograd.grad(result, leaves, weights.to(result.dtype))])
    assert max(map(error, *found)) < limit


@given(shape=SHAPES, relu=st.booleans(), residual=st.booleans())
def test_deferred_outputs_with_a_norm_a_gate_and_a_residual(shape, relu, residual):
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(shape[2], eps=0.1)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    exact = copy.deepcopy(norm).double()

    def ours(sums, bias, plus):
        deferred = fused.Deferred.of(sums, bias).normalised(norm)
        outputs = deferred.times((deferred.mean() + deferred.variance()).sigmoid()).written(
            plus if residual else None, relu
        )
        return outputs + plus * 0

    def plain(sums, bias, plus):
        frames = exact((sums + bias).relu().mT).mT
        outputs = frames * (frames.mean(dim=1) + frames.var(dim=1, correction=0)).sigmoid()[:, None] + plus * residual
        return outputs.relu() if relu else outputs

    assert_agree(ours, plain, [torch.randn(shape).bfloat16(), torch.randn(shape[2]), torch.randn(shape).bfloat16()])
    assert max(error(norm.running_mean, exact.running_mean), error(norm.running_var, exact.running_var)) < 1e-5


@given(shape=SHAPES, spread=st.sampled_from([0.1, 3, 300]))
def test_attended_moments(shape, spread):
    def plain(frames, scores):
        mean = (scores.softmax(dim=1) * frames).sum(dim=1)
        return torch.cat([mean, (scores.softmax(dim=1) * (frames - mean[:, None]) ** 2).sum(dim=1)])

    torch.manual_seed(0)
    inputs = [torch.randn(shape).bfloat16(), (spread * torch.randn(shape)).bfloat16()]
    assert_agree(lambda *both: torch.cat(fused.attended_moments(*both)), plain, inputs)


@given(shape=st.tuples(st.integers(1, 3), st.sampled_from([48, 64]), st.integers(1, 40), st.integers(1, 40)))
@example(shape=(3, 48, 39, 37))  # Two blocks, which part within an image.
def test_winograds_convolution(shape):
    def ours(images, weight):
        filters = nn.Conv2d(shape[1], shape[1], 3, padding=1, bias=False)
        del filters.weight
        filters.weight = weight
        return fused.convolved(images, filters)

    torch.manual_seed(0)
    inputs = [torch.randn(shape).bfloat16(), torch.randn(shape[1], shape[1], 3, 3)]
    assert_agree(ours, lambda *both: nn.functional.conv2d(*both, padding=1), inputs)


def test_a_second_backward_pass_is_refused():
    total = fused.Deferred.of(torch.randn(1, 4, 3, requires_grad=True).bfloat16()).variance().sum()
    total.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_about_as_near_to_fp32_as_in_torchs_own_bf16(name, monkeypatch):
    torch.manual_seed(0)
    first, frames = speaker_network(9, NETWORKS[name]), torch.randn(16, 41, 9)
    found = []
    for most_threads, bf16 in ((0, False), (0, True), (1000, True)):
        monkeypatch.setattr(fused, "MOST_THREADS", most_threads)
        network = copy.deepcopy(first)
        with torch.autocast("cpu", enabled=bf16):
            embeddings = network(frames)
        total = (embeddings * torch.randn(embeddings.shape, generator=torch.Generator().manual_seed(1))).sum()
        gradients = torch.autograd.grad(total, list(network.parameters()), materialize_grads=True)
        statistics = [buffer for buffer in network.buffers() if buffer.ndim]
        found.append([embeddings, *(torch.cat([one.flatten() for one in many]) for many in (gradients, statistics))])
    for exact, plain, ours in zip(*found):
        assert not torch.equal(ours, plain)
        assert error(ours, exact) < 1.5 * error(plain, exact)

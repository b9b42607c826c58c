import copy

import numpy as np
import pytest
import torch
from helpers import relative_rms
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from subtools.asr.frontend import Inputs
from subtools.asr.sampler import pack
from subtools.errors import UserError
from subtools.nn import fused
from subtools.nn.config import TdnnfConfig
from subtools.nn.tdnnf import Bypass, Dense, SemiOrthogonal, Tdnnf

STRIDES = st.sampled_from([(), (3,), (1,), (0, 6), (1, 1, 0, 3, 3), (2, 0, 3, 1, 3)])
CONFIGS = st.builds(
    lambda strides, frames: TdnnfConfig(dim=12, bottleneck=5, prefinal=6, strides=strides, input_frames=frames),
    STRIDES,
    st.sampled_from([3, 7]),
)


def network(config):
    """With weights and batch-norm statistics that hide no mistake."""
    torch.manual_seed(0)
    made = Tdnnf(4, 2, 7, config).eval().requires_grad_(False)
    torch.nn.init.normal_(made.output[-1].weight)
    for name, buffer in made.named_buffers():
        if "running" in name:
            buffer.uniform_(0.3, 1)
    return made


def by_the_definition(net, feats, ivectors, time):
    """One output, by recursion over input times, as Kaldi's xconfig defines the layers."""
    config = net.config

    def norm(module, values):
        return (values - module.batch.running_mean) / (module.batch.running_var + module.batch.eps).sqrt()

    def dense(module, values):
        return norm(module.norm, module.affine(values).relu())

    def layer(number, t):
        if not number:
            times = np.arange(t - config.input_frames // 2, t + config.input_frames // 2 + 1).clip(0, len(feats) - 1)
            spliced = norm(net.input_norm, feats[times]).flatten()
            return dense(net.first, torch.cat([spliced, ivectors[times[len(times) // 2]]]))
        module, stride = net.layers[number - 1], config.strides[number - 1]
        below = [layer(number - 1, t + offset) for offset in sorted({-stride, 0, stride})]
        narrow = [module.linear(torch.cat(below[first : first + 2])) for first in range(2 if stride else 1)]
        return config.bypass * below[len(below) // 2] + dense(module.dense, torch.cat(narrow))

    wide, projection, narrow_norm, last = net.output
    return last(norm(narrow_norm, projection(dense(wide, net.prefinal(layer(len(config.strides), time))))))


@given(config=CONFIGS, lengths=st.lists(st.integers(1, 30), min_size=1, max_size=4))
def test_a_batch_of_unequal_lengths_gives_each_utterance_its_own_outputs(config, lengths):
    net, rng = network(config), np.random.default_rng(0)
    utterances = [Inputs(*(rng.standard_normal((length, dim), np.float32) for dim in (4, 2))) for length in lengths]
    packed = pack(utterances, config)
    outputs, _ = net(torch.from_numpy(packed.feats), torch.from_numpy(packed.ivectors), [])
    for inputs, first, count in zip(utterances, packed.firsts, packed.lengths):
        assert count == -(-len(inputs.feats) // 3)
        for index in {0, count - 1}:
            expected = by_the_definition(net, *map(torch.from_numpy, inputs), 3 * index)
            assert_close(outputs[0, first + index], expected, atol=1e-4, rtol=1e-4)


def test_no_frame_is_computed_only_to_be_dropped():
    """For one more output: three frames up to the first factorised layer, two bottleneck frames in the second."""
    net, counts = network(TdnnfConfig(dim=12, bottleneck=5, prefinal=6, strides=(1, 1, 3))), []
    for frames in (13, 16):
        with FlopCounterMode(display=False) as counter:
            net(torch.zeros(1, frames, 4), torch.zeros(1, frames, 2), [])
        counts.append(counter.get_total_flops() // 2)
    factor = 2 * 12 * 5
    assert counts[1] - counts[0] == 3 * 14 * 12 + (6 + 3 + 2) * factor + 3 * 6 * 12 + 6 * 7


@pytest.mark.parametrize("bypass", [None, Bypass(0.66, 0, 1), Bypass(0.66, 3, 1), Bypass(0.5, 1, 3)])
def test_the_fused_activation_equals_the_plain_one(bypass, monkeypatch):
    torch.manual_seed(0)
    first = Dense(9, 70, block=8, bypass=bypass)
    inputs, gradient = torch.randn(1, 50, 9), torch.randn(1, 50, 70).bfloat16()
    passed = torch.randn(1, 49 * bypass.step + 2 * bypass.first + 1, 70).bfloat16() if bypass else None
    results = []
    for most_threads in (0, 1000):
        monkeypatch.setattr(fused, "MOST_THREADS", most_threads)
        layer, frames = copy.deepcopy(first), bypass and passed.clone().requires_grad_()
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16):
            outputs = layer(inputs, frames, dropout=0.3)
        assert ("Activation" in outputs.grad_fn.name()) == bool(most_threads)
        outputs.backward(gradient)
        statistics = [layer.norm.batch.running_mean, layer.norm.batch.running_var - 0.98]
        results.append([outputs, layer.affine.weight.grad, *statistics, *([frames.grad] if bypass else [])])
    for plain, ours in zip(*results):
        assert relative_rms(ours.detach().float().numpy(), plain.detach().float().numpy()) < 0.01


def test_the_constraint_reaches_a_semi_orthogonal_matrix_nearby():
    torch.manual_seed(0)
    layer = SemiOrthogonal(40, 10)
    before = torch.nn.init.normal_(layer.weight, std=3).detach().clone()
    for _ in range(20):
        layer.constrain()
    left, values, right = torch.linalg.svd(before, full_matrices=False)
    scale = layer.weight.norm(dim=1).mean()
    assert_close(layer.weight / scale, left @ right, atol=1e-4, rtol=0)
    assert values.min() < scale < values.max()


@pytest.mark.parametrize(
    ("values", "message"),
    [({"strides": [1, 2, 3]}, "must be 1"), ({"dim": 64}, "exceed dim"), ({"dropout": [[1, 0], [0, 0]]}, "rising")],
)
def test_impossible_shapes_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        TdnnfConfig.parse(values, "a.yaml")

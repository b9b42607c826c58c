"""The rewritten graphs, against onnxruntime on the plain ones."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import relative_rms
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from subtools.features.options import FbankOptions
from subtools.inference.engines import OnnxEngine
from subtools.inference.int8 import quantised
from subtools.inference.torch_engine import BATCH_FRAMES, LEAST_FILL, batches
from subtools.nn.config import EcapaConfig, ResnetConfig, TdnnfConfig, XvectorConfig
from subtools.nn.export import export_onnx, export_stream
from subtools.nn.networks import export_network, speaker_network
from subtools.nn.tdnnf import Tdnnf
from subtools.speaker.frontend import FrontEnd
from subtools.speaker.model import SpeakerModel

DIM = 12
STEPS = ("product", "relu", "norm", "shift", "factor", "add", "multiply", "halves", "reverse", "tanh", "mean")


def run(graph, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    return session.run(None, dict(zip((one.name for one in session.get_inputs()), inputs)))


def operators(graph):
    return Counter(node.op_type for node in onnx.load_from_string(graph).graph.node)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def random_graph(steps, rng):
    """Each step reads the tensor before it, and perhaps an earlier one. All are (1, time, DIM)."""
    nodes, constants, tensors = [], [], ["frames"]

    def apply(operator, *inputs, **options):
        names = [one if isinstance(one, str) else f"c{len(nodes)}_{place}" for place, one in enumerate(inputs)]
        for name, one in zip(names, inputs):
            if not isinstance(one, str):
                constants.append(numpy_helper.from_array(np.array(one, "q" if isinstance(one, list) else "f"), name))
        nodes.append(helper.make_node(operator, names, [f"t{len(nodes)}"], **options))
        return nodes[-1].output[0]

    def factors():
        return rng.uniform(0.5, 1.5, DIM) * rng.choice([1, -1, 0], DIM, p=[0.8, 0.15, 0.05]) ** rng.integers(2)

    for step in ("product", *steps, "product"):
        last, other = tensors[-1], str(rng.choice(tensors))
        match step:
            case "product":
                last = apply("MatMul", last, rng.normal(0, DIM**-0.5, (DIM, DIM)))
            case "norm":
                statistics = (factors(), *rng.normal(0, 0.5, (2, DIM)), rng.uniform(0.5, 2, DIM))
                flat = apply("BatchNormalization", apply("Flatten", last, axis=2), *statistics)
                last = apply("Reshape", flat, apply("Shape", last))
            case "shift":
                last = apply("Add", rng.normal(0, 0.5, DIM), last)
            case "factor":
                last = apply("Mul", last, factors() if rng.integers(2) else 0.66)
            case "add" | "multiply":
                last = apply("Add", last, other) if step == "add" else apply("Mul", last, apply("Sigmoid", other))
            case "halves":
                halves = (apply("Slice", last, [5], [DIM], [2], [1]), apply("Slice", other, [0], [5], [-1], [1]))
                last = apply("Concat", *halves, axis=2)
            case "reverse":
                last = apply("Slice", last, [-1], [-(2**62)], [int(rng.choice([1, 2]))], [-1])
            case "mean":
                last = apply("Add", last, apply("ReduceMean", other, [1]))
            case _:
                last = apply(step.title(), last)
        tensors.append(last)
    ends = ([helper.make_tensor_value_info(name, 1, [1, "time", DIM])] for name in ("frames", last))
    graph = helper.make_graph(nodes, "random", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()


@settings(max_examples=100)
@given(steps=st.lists(st.sampled_from(STEPS), max_size=10), seed=st.integers(0, 999))
def test_any_graph_keeps_its_outputs(steps, seed):
    plain, frames = random_graph(steps, np.random.default_rng(seed)), noise(1, 40, DIM)
    frames[:, 7] = 0
    (expected,), (found,) = run(plain, frames), run(quantised(plain, 63), frames)
    assert np.linalg.norm(found - expected) < 0.05 * max(np.linalg.norm(expected), np.linalg.norm(frames))


@torch.no_grad()
def as_if_trained(network, *inputs):
    """Batch norms that fit the inputs, with scales of either sign and of zero."""
    torch.manual_seed(0)
    for module in network.eval().modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.orthogonal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.train().momentum = 1
            if module.affine:
                module.weight.uniform_(0.5, 1.5)[:2] = torch.tensor([-1, 0])
                module.bias.normal_(0, 0.3)
    network(*inputs)
    return network.eval()


@pytest.mark.parametrize(
    ("config", "convolutions"),
    [
        (XvectorConfig(convolutions=[{"channels": 8}] * 3, layers=[{"dim": 32, "kernel": 3}, {"dim": 32}]), 2),
        (EcapaConfig(channels=64, dilations=[2], pooled_dim=32), 0),
        (ResnetConfig(channels=16, blocks=[2, 1]), 7),
    ],
    ids=["xvector", "ecapa", "resnet"],
)
def test_a_speaker_network_is_rewritten_throughout(config, convolutions):
    torch.manual_seed(0)
    varied = torch.tensor(noise(16, 50, DIM) * np.linspace(0.3, 2, 16, dtype="f")[:, None, None])
    network = as_if_trained(speaker_network(DIM, config), varied)
    export_network(network, DIM, config, Path("plain.onnx"))
    graph, frames = quantised(Path("plain.onnx").read_bytes(), 63), noise(1, 90, DIM)
    embedding, *is_clipped = run(graph, frames)
    assert relative_rms(embedding, network(torch.tensor(frames)).detach().numpy()) < 0.06 and not any(is_clipped)
    counts = operators(graph)
    assert (counts["QLinearConv"], counts["Conv"]) == (convolutions, bool(convolutions))
    assert counts["BatchNormalization"] <= 1 and not counts["ReduceMean"] + counts["ReduceSum"]


class Uneven(torch.nn.Module):
    """Its last product's inputs are all of a size, but not before the factor that each case leaves owing."""

    def __init__(self, case):
        super().__init__()
        self.left, self.right, self.last = (torch.nn.Linear(DIM, DIM) for _ in range(3))
        self.case, self.norm = case, torch.nn.BatchNorm1d(DIM)

    def forward(self, frames):
        left, right = self.left(frames[0]), self.right(frames[0])
        match self.case:
            case "stuck unit":
                return self.last(self.norm(left.relu()))
            case "gate":
                return self.last(left * torch.logspace(-4, 0, DIM) + right)
        return self.last(torch.cat([left[:, :5] * 1e-3, right[:, 5:]], dim=1))


@pytest.mark.parametrize("case", ["stuck unit", "gate", "join"])
@torch.no_grad()
def test_no_dimension_crowds_out_the_others_when_a_frame_is_rounded(case):
    frames = noise(1, 200, DIM)
    network = as_if_trained(Uneven(case), torch.tensor(frames))
    if case == "stuck unit":
        network.left.weight[3], network.left.bias[3] = 0, 1
        network.train()(torch.tensor(frames))
    if case == "join":
        network.left.weight *= 1e3
    export_onnx(network, (torch.tensor(frames),), ["frames"], ["outputs"], Path("plain.onnx"))
    plain = Path("plain.onnx").read_bytes()
    assert relative_rms(*(run(graph, frames)[0] for graph in (quantised(plain, 63), plain))) < 0.03


def test_an_input_beyond_the_ranges_of_the_convolutions_gets_the_exact_embedding():
    config, frontend = ResnetConfig(channels=16, blocks=[1, 1]), FrontEnd(features=FbankOptions(num_mel_bins=DIM))
    network = as_if_trained(speaker_network(DIM, config), torch.tensor(noise(8, 50, DIM)))
    model = SpeakerModel.write(Path(), {"network": network}, frontend, config, speakers=())
    inputs = [noise(90, DIM), noise(90, DIM), noise(91, DIM)]
    inputs[1][20:50] = -40  # Like digital silence.
    exact, rounded = (OnnxEngine(model, 1, int8)(inputs) for int8 in (False, True))
    assert [np.array_equal(*pair) for pair in zip(exact, rounded)] == [False, True, False]
    assert relative_rms(rounded[::2], exact[::2]) < 0.1
    assert np.array_equal(OnnxEngine(model, 1, int8=True)(inputs[2:]), rounded[2:])


@pytest.mark.parametrize("bypass", [0.66, 0])
def test_a_stream_carries_its_state_from_piece_to_piece(bypass):
    config = TdnnfConfig(dim=64, bottleneck=16, prefinal=16, strides=(1, 1, 0, 3), bypass=bypass)
    feats, ivectors = noise(1, 103, DIM), noise(1, 103, 3)
    network = as_if_trained(Tdnnf(DIM, 3, 9, config), torch.tensor(feats), torch.tensor(ivectors), [])
    export_stream(network, Path("plain.onnx"))
    plain = Path("plain.onnx").read_bytes()
    graph, inputs = quantised(plain, 63), onnx.load_from_string(plain).graph.input[2:]
    empty = [np.zeros((1, 0, one.type.tensor_type.shape.dim[2].dim_value), "f") for one in inputs]
    first, *state = run(graph, feats[:, :40], ivectors[:, :40], *empty)
    pieces = np.concatenate([first, run(graph, feats[:, 40:], ivectors[:, 40:], *state)[0]], axis=1)
    np.testing.assert_allclose(pieces, run(graph, feats, ivectors, *empty)[0], atol=1e-4)
    assert relative_rms(pieces, run(plain, feats, ivectors, *empty)[0]) < 0.1
    assert operators(graph)["BatchNormalization"] == operators(graph)["Flatten"] == 1  # That of the features.


def test_a_network_that_keeps_no_state_is_exported():
    network = Tdnnf(DIM, 3, 9, TdnnfConfig(dim=16, bottleneck=8, prefinal=8, strides=(0,)))
    feats, ivectors = noise(1, 30, DIM), noise(1, 30, 3)
    export_stream(as_if_trained(network, torch.tensor(feats), torch.tensor(ivectors), []), Path("plain.onnx"))
    (outputs,) = run(quantised(Path("plain.onnx").read_bytes(), 63), feats, ivectors)
    assert relative_rms(outputs, network(torch.tensor(feats), torch.tensor(ivectors), [])[0].detach().numpy()) < 0.1


@given(lengths=st.lists(st.integers(1, 60_000), max_size=60))
def test_batches_for_a_gpu_are_bounded_and_hold_little_padding(lengths):
    inputs = [range(length) for length in sorted(lengths, reverse=True)]
    made = list(batches(inputs))
    assert [one for batch in made for one in batch] == inputs
    for batch in made:
        assert len(batch) == 1 or len(batch) * len(batch[0]) <= BATCH_FRAMES
        assert len(batch[-1]) >= LEAST_FILL * len(batch[0])

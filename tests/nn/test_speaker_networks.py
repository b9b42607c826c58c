import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from subtools.nn.config import EcapaConfig, ResnetConfig, TdnnLayerConfig, XvectorConfig
from subtools.nn.layers import Tdnn
from subtools.nn.networks import export_network, speaker_network
from subtools.nn.pooling import AttentivePooling
from subtools.nn.xvector import Xvector

SMALL = st.integers(1, 3)
LAYERS = st.builds(TdnnLayerConfig, dim=st.just(8), kernel=st.integers(1, 5), dilation=SMALL, stride=SMALL)
FACTORISED = [{"dim": 8, "kernel": 5}, {"dim": 8, "kernel": 3, "dilation": 2, "bottleneck": 3, "residual": True}]
NETWORKS = {
    "xvector": XvectorConfig(layers=[{"dim": 8, "kernel": 3, "stride": 2}], embedding_dim=6, batch_norm_embedding=True),
    "factorised": XvectorConfig(layers=FACTORISED, pooling="attentive", embedding_dim=6),
    "convolutions": XvectorConfig(
        convolutions=[{"channels": 2, "kernel": 5, "time_stride": 2}, {"channels": 3, "frequency_stride": 2}],
        layers=[{"dim": 8, "kernel": 3}],
        embedding_dim=6,
    ),
    "ecapa": EcapaConfig(channels=16, dilations=[2, 3], bottleneck=4, pooled_dim=12, embedding_dim=6),
    "resnet": ResnetConfig(channels=2, blocks=[1, 2, 1], embedding_dim=6),
    "attentive resnet": ResnetConfig(channels=2, blocks=[1, 1], pooling="attentive", embedding_dim=6),
}
DIM = 7


@pytest.fixture(scope="module", params=NETWORKS)
def built(request, tmp_path_factory):
    """A network's config, its module with batch norm that is not the identity, and its ONNX session."""
    torch.manual_seed(0)
    config, graph = NETWORKS[request.param], tmp_path_factory.mktemp("network") / "network.onnx"
    network = speaker_network(DIM, config)
    for _ in range(10):
        network(1 + 2 * torch.randn(4, 30, DIM))
    export_network(network, DIM, config, graph)
    return config, network.eval(), onnxruntime.InferenceSession(graph)


@given(config=LAYERS, frames=st.integers(13, 30))
def test_a_tdnn_layer_is_a_convolution(config, frames):
    torch.manual_seed(0)
    layer, inputs = Tdnn(4, config), torch.randn(2, frames, 4)
    weight = layer.affine.weight.unflatten(1, (config.kernel, 4)).mT
    expected = functional.conv1d(inputs.mT, weight, layer.affine.bias, config.stride, dilation=config.dilation)
    assert_close(layer(inputs), functional.batch_norm(expected.relu(), None, None, training=True).mT, atol=2e-3, rtol=0)


@given(layers=st.lists(LAYERS, min_size=1, max_size=3), extra=st.lists(st.integers(1, 40), min_size=2, max_size=4))
def test_any_xvector_needs_its_context_and_ignores_padding(layers, extra):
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


@given(extra=st.lists(st.integers(1, 40), min_size=2, max_size=4))
def test_padding_does_not_change_an_embedding(built, extra):
    config, network, _ = built
    inputs = [torch.randn(config.context + count, DIM) for count in extra]
    padded = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True, padding_value=1e3)
    together = network(padded, torch.tensor([len(frames) for frames in inputs]))
    assert_close(together, torch.cat([network(frames[None]) for frames in inputs]), atol=1e-4, rtol=1e-4)


@given(extra=st.integers(1, 12) | st.integers(1, 1000))
def test_the_onnx_graph_agrees_with_torch_at_any_length(built, extra):
    config, network, session = built
    frames = torch.randn(1, config.context + extra, DIM)
    (embedding,) = session.run(None, {"frames": frames.numpy()})
    assert_close(torch.from_numpy(embedding), network(frames), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_learns_in_bf16(name):
    network = speaker_network(DIM, NETWORKS[name])
    with torch.autocast("cpu", torch.bfloat16):
        embeddings = network(torch.randn(4, 20, DIM))
    embeddings.backward(torch.randn(4, 6))
    assert embeddings.dtype == torch.float32
    learning = [parameter for name, parameter in network.named_parameters() if name != "pooling.scores.bias"]
    assert all(parameter.grad.isfinite().all() for parameter in learning)  # That bias cancels in the softmax.


@pytest.mark.parametrize(
    ("config", "parameters"),
    [(EcapaConfig(), 6_190_720), (EcapaConfig(channels=1024), 14_657_088), (ResnetConfig(), 6_634_336)],
)
def test_sizes_are_those_of_wespeaker(config, parameters):
    """Counted on its ECAPA_TDNN_GLOB_c512, ECAPA_TDNN_GLOB_c1024 and ResNet34, for 80 features."""
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in speaker_network(80, config).parameters()) == parameters


def test_named_layers():
    contexts = {name: XvectorConfig(layers=name).context + 1 for name in ("standard", "extended", "factorised")}
    assert contexts == {"standard": 15, "extended": 23, "factorised": 33}


@given(config=LAYERS)
def test_a_factorised_layer_is_two_convolutions(config):
    layer, inputs = Tdnn(4, config.model_copy(update={"bottleneck": 3})).eval(), torch.randn(2, 20, 4)
    first, second = layer.linear.weight.unflatten(1, (-1, 4)).mT, layer.affine.weight.unflatten(1, (-1, 3)).mT
    narrow = functional.conv1d(inputs.mT, first, dilation=config.dilation)
    expected = functional.conv1d(narrow, second, layer.affine.bias, config.stride, dilation=config.dilation)
    assert_close(layer(inputs), expected.relu().mT, atol=1e-4, rtol=0)
    assert expected.shape[2] == layer.output_lengths(20)


def test_attention_weighs_frames():
    pooling, frames = AttentivePooling(3), torch.randn(1, 9, 3)
    pooling.scores.register_forward_hook(lambda *_: torch.tensor([0.0] * 4 + [-100] * 5).view(1, 9, 1).repeat(1, 1, 3))
    expected = torch.cat([frames[:, :4].mean(dim=1), frames[:, :4].std(dim=1, correction=0)], dim=1)
    assert_close(pooling(frames, None), expected, atol=1e-4, rtol=0)

"""Our three standard speaker networks, made of SpeechBrain's modules. Given our weights, they give our embeddings.

Each takes (batch, time, dim) frames, and perhaps relative lengths, to (batch, 1, embedding dim). Every change to a
lobe makes it ours by taking work away from it. One difference stays: SpeechBrain's plain pooling divides the variance
by n - 1 and adds 1e-5 after the root, where we add it before.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
from speechbrain.lobes.models.ResNet import conv1x1, conv3x3
from speechbrain.lobes.models.Xvector import Xvector
from speechbrain.nnet.CNN import Conv1d
from speechbrain.nnet.linear import Linear
from speechbrain.nnet.pooling import StatisticsPooling
from torch import Tensor, nn

EMBEDDING_DIMS = {"xvector": 512, "ecapa": 192, "resnet": 256}
RES2_WIDTH = 64


def xvector(dim: int) -> nn.Module:
    """The lobe, with ReLU for leaky ReLU and no padding."""
    network = Xvector(activation=nn.ReLU, in_channels=dim)
    for module in network.modules():
        if isinstance(module, Conv1d):
            module.padding = "valid"
    return network


def ecapa(dim: int) -> nn.Module:
    """The lobe, padding with zeros, and without the batch norms before and inside its pooling."""
    network = ECAPA_TDNN(dim)
    network.mfa.norm = network.asp.tdnn.activation = network.asp.tdnn.norm = nn.Identity()
    for module in network.modules():
        if isinstance(module, Conv1d):
            module.padding_mode = "constant"
    return network


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(conv3x3(inputs, outputs, outputs // inputs), nn.BatchNorm2d(outputs), nn.ReLU(True))
        self.second = nn.Sequential(conv3x3(outputs, outputs), nn.BatchNorm2d(outputs))
        self.shortcut = nn.Sequential(*[conv1x1(inputs, outputs, 2), nn.BatchNorm2d(outputs)] * (inputs != outputs))

    def forward(self, images: Tensor) -> Tensor:
        return self.second(self.first(images)).add_(self.shortcut(images)).relu_()


class Resnet(nn.Module):
    """SpeechBrain's lobe is a heavier network, with a third convolution in each block, excitation and attention.

    This is the plain ResNet34, in the lobe's layout and from its parts.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        widths = [32] * 3 + [64] * 4 + [128] * 6 + [256] * 3
        first = (conv3x3(1, 32), nn.BatchNorm2d(32), nn.ReLU(True))
        self.blocks = nn.Sequential(*first, *map(_Block, [32, *widths], widths))
        self.pooling = StatisticsPooling()
        self.embedding = Linear(EMBEDDING_DIMS["resnet"], input_size=2 * 256 * math.ceil(dim / 8))

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.embedding(self.pooling(self.blocks(frames[:, None]).permute(0, 2, 3, 1).flatten(2), lengths))


NETWORKS = {"xvector": xvector, "ecapa": ecapa, "resnet": Resnet}


def load_weights(network: nn.Module, model: Path) -> None:
    """From a model directory of ours, with the same network."""
    from subtools.speaker.model import SpeakerModel

    stored = safetensors.torch.load_file(model / "weights.safetensors")
    names = SpeakerModel.read(model).untrained_network().state_dict()  # In the order of the layers.
    ours = {name: stored[f"network.{name}"] for name in names}
    values = _as_ecapa(ours) if isinstance(network, ECAPA_TDNN) else ours.values()
    with torch.no_grad():
        for theirs, value in zip(network.state_dict().values(), values, strict=True):
            theirs.copy_(value.unflatten(1, (theirs.shape[2], -1)).mT if theirs.ndim == 3 else value)


def _as_ecapa(ours: dict[str, Tensor]) -> Iterator[Tensor]:
    """The lobe passes the first group of a Res2 layer on unchanged, and we the last. Its attention has one matrix."""
    for name, value in ours.items():
        if ".before." in name and value.ndim:
            yield value.roll(RES2_WIDTH, 0)
        elif name.endswith(".after.affine.weight"):
            yield value.roll(RES2_WIDTH, 1)
        elif name == "pooling.from_frame.weight":
            yield torch.cat([value, ours["pooling.from_statistics.weight"]], dim=1)
        elif name != "pooling.from_statistics.weight":
            yield value

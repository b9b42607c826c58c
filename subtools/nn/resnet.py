"""A residual network (He et al., 2016) over time and frequency. Its images are (batch, channels, time, frequency)."""

import math

import torch
from torch import Tensor, nn

from subtools.nn.config import ResnetConfig
from subtools.nn.layers import without_padding
from subtools.nn.pooling import POOLINGS


class Convolution(nn.Module):
    """With batch norm. Beyond an input's ends it sees zeros, alone or in a batch."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.filters = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, images: Tensor, lengths: Tensor | None) -> Tensor:
        images = without_padding(images, lengths, time_axis=2)
        return self.norm(self.filters(images).contiguous(memory_format=torch.channels_last))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        """One that widens also halves time and frequency."""
        super().__init__()
        self.stride = 1 if inputs == outputs else 2
        self.first, self.second = Convolution(inputs, outputs, stride=self.stride), Convolution(outputs, outputs)
        self.shortcut = None if inputs == outputs else Convolution(inputs, outputs, 1, self.stride)

    def forward(self, images: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        shorter = None if lengths is None else (lengths - 1) // self.stride + 1
        outputs = self.second(self.first(images, lengths).relu_(), shorter)
        return (outputs + (self.shortcut(images, None) if self.shortcut else images)).relu_(), shorter


class Resnet(nn.Module):
    def __init__(self, input_dim: int, config: ResnetConfig) -> None:
        super().__init__()
        widths = [config.channels << stage for stage, count in enumerate(config.blocks) for _ in range(count)]
        self.first = Convolution(1, config.channels)
        self.blocks = nn.ModuleList(map(Block, [config.channels, *widths], widths))
        self.pooled_dim = widths[-1] * math.ceil(input_dim / 2 ** (len(config.blocks) - 1))
        self.pooling = POOLINGS[config.pooling](self.pooled_dim)
        self.embedding = nn.Linear(2 * self.pooled_dim, config.embedding_dim)

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        images = self.first(frames[:, None], lengths).relu_()
        for block in self.blocks:
            images, lengths = block(images, lengths)
        frames = images.permute(0, 2, 3, 1).reshape(frames.shape[0], -1, self.pooled_dim)
        return self.embedding(self.pooling(frames, lengths)).float()

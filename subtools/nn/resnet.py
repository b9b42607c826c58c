"""A residual network (He et al., 2016) over time and frequency."""

import math

from torch import Tensor, nn

from subtools.nn.config import ResnetConfig
from subtools.nn.layers import Convolution, as_frames
from subtools.nn.pooling import POOLINGS


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        """One that widens also halves time and frequency."""
        super().__init__()
        stride = (1, 1) if inputs == outputs else (2, 2)
        self.first, self.second = Convolution(inputs, outputs, stride=stride), Convolution(outputs, outputs)
        self.shortcut = None if inputs == outputs else Convolution(inputs, outputs, 1, stride)

    def forward(self, images: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        shorter = self.first.output_lengths(lengths)
        hidden = self.first(images, lengths)
        return self.second(
            hidden, shorter, self.shortcut(images, None, relu=False) if self.shortcut else images
        ), shorter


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
        images = self.first(frames[:, None], lengths)
        for block in self.blocks:
            images, lengths = block(images, lengths)
        return self.embedding(self.pooling(as_frames(images, self.pooled_dim), lengths)).float()

"""The x-vector network: perhaps 2-D convolutions, then TDNN layers, pooling and an affine embedding."""

import math
from typing import Any

from torch import Tensor, nn

from subtools.nn import fused
from subtools.nn.config import XvectorConfig
from subtools.nn.layers import Convolution, Tdnn, as_frames
from subtools.nn.pooling import POOLINGS


class Xvector(nn.Module):
    def __init__(self, input_dim: int, config: XvectorConfig) -> None:
        super().__init__()
        self.convolutions, channels, frequencies = nn.ModuleList(), 1, input_dim
        for one in config.convolutions:
            stride = (one.time_stride, one.frequency_stride)
            self.convolutions.append(Convolution(channels, one.channels, one.kernel, stride))
            channels, frequencies = one.channels, math.ceil(frequencies / one.frequency_stride)
        self.frame_dim = channels * frequencies
        dims = [self.frame_dim, *(layer.dim for layer in config.layers)]
        self.layers = nn.ModuleList(Tdnn(dim, layer) for dim, layer in zip(dims, config.layers))
        self.pooling = POOLINGS[config.pooling](dims[-1])
        norm = nn.BatchNorm1d if config.batch_norm_embedding else nn.Identity
        self.statistics_norm = norm(2 * dims[-1])
        self.embedding = nn.Linear(2 * dims[-1], config.embedding_dim)
        self.embedding_norm = norm(config.embedding_dim, affine=False)

    def forward(self, frames: Any, lengths: Tensor | None = None) -> Tensor:
        """(batch, time, dim) to (batch, embedding dim). Each input must be longer than the config's context."""
        if self.convolutions:
            images = frames[:, None]
            for convolution in self.convolutions:
                assert isinstance(convolution, Convolution)
                images, lengths = convolution(images, lengths), convolution.output_lengths(lengths)
            frames = as_frames(images, self.frame_dim)
        for layer in self.layers:
            assert isinstance(layer, Tdnn)
            is_pooled = layer is self.layers[-1] and lengths is None and not layer.config.residual
            frames = layer.deferred(frames) if is_pooled and fused.applies(frames, layer.norm) else layer(frames)
            lengths = None if lengths is None else layer.output_lengths(lengths)
        statistics = self.statistics_norm(self.pooling(frames, lengths))
        return self.embedding_norm(self.embedding(statistics).float())

"""ECAPA-TDNN (Desplanques et al., 2020): SE-Res2 blocks, whose outputs are joined and pooled."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from subtools.nn import fused
from subtools.nn.config import EcapaConfig, TdnnLayerConfig
from subtools.nn.layers import Tdnn, convolved, time_mean, without_padding
from subtools.nn.pooling import POOLINGS


class PaddedTdnn(nn.Module):
    """Keeps the number of frames. Beyond an input's ends it sees zeros, alone or in a batch."""

    def __init__(self, input_dim: int, dim: int, kernel: int, dilation: int = 1) -> None:
        super().__init__()
        self.tdnn = Tdnn(input_dim, TdnnLayerConfig(dim=dim, kernel=kernel, dilation=dilation), kernel // 2 * dilation)

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        return self.tdnn(without_padding(frames, lengths))


class Block(nn.Module):
    def __init__(self, config: EcapaConfig, dilation: int) -> None:
        super().__init__()
        channels, self.width = config.channels, config.channels // config.groups
        self.before = Tdnn(channels, TdnnLayerConfig(dim=channels))
        self.res2 = nn.ModuleList(PaddedTdnn(self.width, self.width, 3, dilation) for _ in range(config.groups - 1))
        self.after = Tdnn(channels, TdnnLayerConfig(dim=channels))
        self.excitation = nn.Sequential(
            nn.Linear(channels, config.bottleneck), nn.ReLU(), nn.Linear(config.bottleneck, channels), nn.Sigmoid()
        )

    def forward(self, frames: Tensor, lengths: Tensor | None) -> Tensor:
        groups = list(self.before(frames).split(self.width, dim=2))
        for index, layer in enumerate(self.res2):  # Each group builds on the one before. The last passes unchanged.
            groups[index] = layer(groups[index] + groups[index - 1] if index else groups[index], lengths)
        joined = torch.cat(groups, dim=2)
        if lengths is None and fused.applies(frames, self):
            deferred = self.after.deferred(joined)
            return deferred.times(self.excitation(deferred.mean())).written(plus=frames)
        outputs = self.after(joined)
        return frames + outputs * self.excitation(time_mean(outputs, lengths))


class Ecapa(nn.Module):
    def __init__(self, input_dim: int, config: EcapaConfig) -> None:
        super().__init__()
        self.first = PaddedTdnn(input_dim, config.channels, kernel=5)
        self.blocks = nn.ModuleList(Block(config, dilation) for dilation in config.dilations)
        self.join = nn.Linear(len(self.blocks) * config.channels, config.pooled_dim)
        self.pooling = POOLINGS[config.pooling](config.pooled_dim)
        self.statistics_norm = nn.BatchNorm1d(2 * config.pooled_dim)
        self.embedding = nn.Linear(2 * config.pooled_dim, config.embedding_dim)

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        outputs = [self.first(frames, lengths)]
        for block in self.blocks:
            outputs.append(block(outputs[-1], lengths))
        joined = self._joined(torch.cat(outputs[1:], dim=2), is_padded=lengths is not None)
        return self.embedding(self.statistics_norm(self.pooling(joined, lengths))).float()

    def _joined(self, frames: Tensor, is_padded: bool) -> Tensor | fused.Deferred:
        if not is_padded and fused.applies(frames, self):
            return fused.Deferred.of(functional.linear(frames, self.join.weight), self.join.bias)
        return (convolved(frames, self.join.weight, self.join.bias) if self.training else self.join(frames)).relu()

"""TDNN-F (Povey et al., 2018), as a stream: each layer keeps the last frames of its input for the next piece."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from subtools.nn.config import TdnnfConfig

DROPOUT_BLOCK = 150  # Input frames that share a dropout mask, like a chunk of Kaldi's.
CONSTRAIN_EVERY = 4  # Steps.


class SemiOrthogonal(nn.Linear):
    """A projection whose rows are kept orthogonal and of one length, which may drift."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        nn.init.orthogonal_(self.weight)

    @torch.no_grad()
    def constrain(self) -> None:
        """One step of the paper's iteration. It converges quadratically, and is damped while still far off."""
        gram = self.weight @ self.weight.T
        scale = gram.square().sum() / gram.trace()
        unevenness = scale * len(gram) / gram.trace()  # 1 when semi-orthogonal.
        speed = 0.5 * 0.5 ** (unevenness > 1.02).float() * 0.5 ** (unevenness > 1.1).float()
        self.weight -= speed * (gram @ self.weight / scale - self.weight)


def constrain(network: nn.Module, step: int) -> None:
    """To be called after each update."""
    if step % CONSTRAIN_EVERY == 0:
        for module in network.modules():
            if isinstance(module, SemiOrthogonal):
                module.constrain()


class Norm(nn.Module):
    """Batch norm without a scale or an offset."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.batch = nn.BatchNorm1d(dim, eps=1e-3, momentum=0.02, affine=False)

    def forward(self, frames: Tensor) -> Tensor:
        return self.batch(frames.flatten(0, 1)).view_as(frames)


class Bypass(NamedTuple):
    """Output t gets `scale` times frame `first + t * step` of a layer's input."""

    scale: float
    first: int
    step: int


class Dense(nn.Module):
    """Affine, ReLU, batch norm; then perhaps dropout and a bypass.

    The dropout is Kaldi's: a dimension is scaled by 1 - 2p to 1 + 2p, and keeps its scale for `block` frames.
    """

    def __init__(self, inputs: int, outputs: int, block: int = DROPOUT_BLOCK, bypass: Bypass | None = None) -> None:
        super().__init__()
        self.affine, self.norm, self.block, self.bypass = nn.Linear(inputs, outputs), Norm(outputs), block, bypass

    def forward(self, inputs: Tensor, passed: Tensor | None = None, dropout: float = 0) -> Tensor:
        sums, (scale, first, step) = self.affine(inputs), self.bypass or Bypass(0, 0, 1)
        if self.training:
            from subtools.nn import fused

            scales = torch.empty(len(sums), -(-sums.shape[1] // self.block), sums.shape[2], device=sums.device)
            scales.uniform_(1 - 2 * dropout, 1 + 2 * dropout)
            if len(sums) == 1 and fused.applies(sums, self.norm.batch):
                frames = sums.detach() if passed is None else passed
                return fused.Activation.apply(sums, frames, scales, self.norm.batch, self.block, scale, first, step)
        outputs = self.norm(sums.relu())
        if dropout:
            outputs = outputs * scales.to(sums.dtype).repeat_interleave(self.block, dim=1)[:, : sums.shape[1]]
        return outputs if passed is None else outputs.add(passed[:, first : -first or None : step], alpha=scale)


class FactorisedLayer(nn.Module):
    """Frames t - shift and t go into a bottleneck, and its frames t and t + shift come out again.

    With `subsamples`, the shift is 1 and only every third output is computed.
    """

    def __init__(self, config: TdnnfConfig, shift: int, subsamples: bool, dropout_block: int) -> None:
        super().__init__()
        self.shift, self.subsamples, self.dim = shift, subsamples, config.dim
        self.kept = 0 if subsamples else 2 * shift  # The frames that the next piece needs again.
        taps = 2 if shift else 1
        self.linear = SemiOrthogonal(taps * config.dim, config.bottleneck)
        bypass = Bypass(config.bypass, shift, config.subsampling if subsamples else 1)
        self.dense = Dense(taps * config.bottleneck, config.dim, dropout_block, bypass)

    def forward(self, frames: Tensor, dropout: float) -> Tensor:
        shift, dim = self.shift, self.dim
        if self.subsamples:
            triples = frames.reshape(len(frames), -1, 3 * dim)
            narrow = torch.cat([self.linear(triples[..., : 2 * dim]), self.linear(triples[..., dim:])], dim=2)
        elif shift:
            # Both halves of the weights meet every frame, so that only narrow activations have to be spliced.
            halves = torch.cat([self.linear.weight[:, :dim], self.linear.weight[:, dim:]])
            earlier, later = functional.linear(frames, halves).split(self.linear.out_features, dim=2)
            narrow = earlier[:, :-shift] + later[:, shift:]
            narrow = torch.cat([narrow[:, :-shift], narrow[:, shift:]], dim=2)
        else:
            narrow = self.linear(frames)
        return self.dense(narrow, frames, dropout)


class OutputLayer(nn.Sequential):
    def __init__(self, config: TdnnfConfig, outputs: int) -> None:
        last = nn.Linear(config.prefinal, outputs)
        nn.init.zeros_(last.weight)  # A flat start: at first, all alignments are alike.
        nn.init.zeros_(last.bias)
        wide, narrow = config.dim, config.prefinal
        super().__init__(Dense(narrow, wide), SemiOrthogonal(wide, narrow), Norm(narrow), last)


class Tdnnf(nn.Module):
    def __init__(self, feature_dim: int, ivector_dim: int, outputs: int, config: TdnnfConfig) -> None:
        super().__init__()
        self.config, self.feature_dim, self.ivector_dim = config, feature_dim, ivector_dim
        self.input_norm = Norm(feature_dim)
        self.first = Dense(config.input_frames * feature_dim + ivector_dim, config.dim)
        self.first_step = 1 if config.full_rate_layers else config.subsampling
        self.layers = nn.ModuleList()
        for number, stride in enumerate(config.strides, 1):
            before = 1 if number <= config.full_rate_layers else config.subsampling
            after = 1 if number < config.full_rate_layers else config.subsampling
            self.layers.append(FactorisedLayer(config, stride // before, before != after, DROPOUT_BLOCK // after))
        self.prefinal = SemiOrthogonal(config.dim, config.prefinal)
        self.output = OutputLayer(config, outputs)

    def forward(
        self, feats: Tensor, ivectors: Tensor, state: list[Tensor], dropout: float = 0
    ) -> tuple[Tensor, list[Tensor]]:
        """From (batch, time, dim) features, with an i-vector for each frame, to outputs and the next state.

        With empty state, n outputs take 3n - 2 frames and the context. From then on they take 3n.
        """
        earlier, kept = iter(state), []

        def continued(frames: Tensor, count: int) -> Tensor:
            if count:
                frames = torch.cat([next(earlier), frames], dim=1) if state else frames
                kept.append(frames[:, -count:])
            return frames

        span = self.config.input_frames - 1
        inputs = continued(torch.cat([self.input_norm(feats), ivectors], dim=2), span + 1 - self.first_step)
        taps = [inputs[:, offset : offset - span or None : self.first_step] for offset in range(span + 1)]
        spliced = [*(tap[..., : self.feature_dim] for tap in taps), taps[span // 2][..., self.feature_dim :]]
        frames = self.first(torch.cat(spliced, dim=2))
        for layer in self.layers:
            assert isinstance(layer, FactorisedLayer)
            frames = layer(continued(frames, layer.kept), dropout)
        return self.output(self.prefinal(frames)), kept

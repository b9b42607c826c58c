"""Layers that networks share."""

import torch
from torch import Tensor, nn

from subtools.nn.config import TdnnLayerConfig


class Tdnn(nn.Module):
    """Affine over spliced frames, ReLU, batch norm. Unpadded, and one matrix product, which is what runs fastest."""

    def __init__(self, input_dim: int, config: TdnnLayerConfig) -> None:
        super().__init__()
        self.config = config
        self.affine = nn.Linear(config.kernel * input_dim, config.dim)
        self.norm = nn.BatchNorm1d(config.dim)

    def forward(self, frames: Tensor) -> Tensor:
        taps = [self._tap(frames, index * self.config.dilation) for index in range(self.config.kernel)]
        spliced = torch.cat(taps, dim=2) if len(taps) > 1 else taps[0]
        outputs = self.norm(self.affine(spliced.flatten(0, 1)).relu_()).view(len(frames), -1, self.config.dim)
        return outputs + self._tap(frames, self.config.span // 2) if self.config.residual else outputs

    def _tap(self, frames: Tensor, offset: int) -> Tensor:
        """For each output, the input frame `offset` into its window."""
        return frames[:, offset : offset - self.config.span or None : self.config.stride]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - self.config.span - 1) // self.config.stride + 1


def statistics_pooling(frames: Tensor, lengths: Tensor | None) -> Tensor:
    """Mean and standard deviation over time, (batch, 2 * dim), leaving out the frames past `lengths`."""

    def average(values: Tensor) -> Tensor:
        if lengths is None:
            return values.mean(dim=1, keepdim=True)
        is_real = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
        return (
            values.where(is_real[:, :, None], 0).sum(dim=1, keepdim=True, dtype=torch.float32) / lengths[:, None, None]
        )

    mean = average(frames)
    centred = frames - mean
    deviation = (average(centred * centred).float() + 1e-5).sqrt()
    return torch.cat([mean.float(), deviation], dim=2).squeeze(1)

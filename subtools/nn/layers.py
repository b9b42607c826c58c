"""Layers that speaker networks share. Frames are (batch, time, dim), and `lengths` is None if none is padding."""

import torch
from torch import Tensor, nn

from subtools.nn.config import TdnnLayerConfig
from subtools.nn.tdnnf import SemiOrthogonal


class Tdnn(nn.Module):
    """Affine over spliced frames, ReLU, batch norm. Unpadded, and one matrix product, which is what runs fastest.

    With a bottleneck it is two products, which share the kernel between them (Povey et al., 2018).
    """

    def __init__(self, input_dim: int, config: TdnnLayerConfig) -> None:
        super().__init__()
        self.config = config
        self.first_kernel = config.kernel // 2 + 1 if config.bottleneck else 1
        self.last_kernel = config.kernel - self.first_kernel + 1
        self.linear = SemiOrthogonal(self.first_kernel * input_dim, config.bottleneck) if config.bottleneck else None
        self.affine = nn.Linear(self.last_kernel * (config.bottleneck or input_dim), config.dim)
        self.norm = nn.BatchNorm1d(config.dim)

    def forward(self, frames: Tensor) -> Tensor:
        config = self.config
        narrow = self.linear(_spliced(frames, self.first_kernel, config.dilation, 1)) if self.linear else frames
        spliced = _spliced(narrow, self.last_kernel, config.dilation, config.stride)
        outputs = self.norm(self.affine(spliced.flatten(0, 1)).relu_()).view(frames.shape[0], -1, config.dim)
        return outputs + _tap(frames, config.span // 2, config.span, config.stride) if config.residual else outputs

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - self.config.span - 1) // self.config.stride + 1


def _spliced(frames: Tensor, kernel: int, dilation: int, stride: int) -> Tensor:
    taps = [_tap(frames, index * dilation, (kernel - 1) * dilation, stride) for index in range(kernel)]
    return torch.cat(taps, dim=2) if kernel > 1 else taps[0]


def _tap(frames: Tensor, offset: int, span: int, stride: int) -> Tensor:
    """For each output, the input frame `offset` into its window."""
    return frames[:, offset : offset - span or None : stride]


class Convolution(nn.Module):
    """Of (batch, channels, time, frequency) images, with batch norm. Beyond an input's ends it sees zeros."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.filters = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, lengths: Tensor | None) -> Tensor:
        images = without_padding(images, lengths, time_axis=2)
        return self.norm(self.filters(images).contiguous(memory_format=torch.channels_last))

    def output_lengths(self, lengths: Tensor | None) -> Tensor | None:
        return None if lengths is None else (lengths - 1) // self.filters.stride[0] + 1


def as_frames(images: Tensor, dim: int) -> Tensor:
    """`dim` is the channels times the frequencies."""
    return images.permute(0, 2, 3, 1).reshape(images.shape[0], -1, dim)


def without_padding(values: Tensor, lengths: Tensor | None, fill: float = 0, time_axis: int = 1) -> Tensor:
    """With `fill` in the frames past `lengths`."""
    if lengths is None:
        return values
    is_real = torch.arange(values.shape[time_axis], device=values.device) < lengths[:, None]
    return values.where(
        is_real.view([size if axis in (0, time_axis) else 1 for axis, size in enumerate(values.shape)]), fill
    )


def time_mean(frames: Tensor, lengths: Tensor | None) -> Tensor:
    """(batch, 1, dim)."""
    if lengths is None:
        return frames.mean(dim=1, keepdim=True)
    return without_padding(frames, lengths).sum(dim=1, keepdim=True, dtype=torch.float32) / lengths[:, None, None]

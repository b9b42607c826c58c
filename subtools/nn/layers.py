"""Layers that speaker networks share. Frames are (batch, time, dim), and `lengths` is None if none is padding."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from subtools.nn import fused
from subtools.nn.config import TdnnLayerConfig
from subtools.nn.tdnnf import SemiOrthogonal


class Tdnn(nn.Module):
    """Affine over spliced frames, ReLU, batch norm. It sees `padding` frames of zeros beyond either end.

    With a bottleneck it is two products, which share the kernel between them (Povey et al., 2018).
    """

    def __init__(self, input_dim: int, config: TdnnLayerConfig, padding: int = 0) -> None:
        super().__init__()
        self.config, self.padding = config, padding
        self.first_kernel = config.kernel // 2 + 1 if config.bottleneck else 1
        self.last_kernel = config.kernel - self.first_kernel + 1
        self.linear = SemiOrthogonal(self.first_kernel * input_dim, config.bottleneck) if config.bottleneck else None
        self.affine = nn.Linear(self.last_kernel * (config.bottleneck or input_dim), config.dim)
        self.norm = nn.BatchNorm1d(config.dim)

    def forward(self, frames: Tensor) -> Tensor:
        config = self.config
        passed = _tap(frames, config.span // 2, config.span, config.stride) if config.residual else None
        if fused.applies(frames, self.norm):
            return self.deferred(frames).written(plus=passed)
        if self.training:
            sums = self._convolved(frames, self.affine.bias).flatten(0, 1)
        else:  # One matrix product, which is what onnxruntime runs fastest.
            narrow = functional.pad(frames, (0, 0, self.padding, self.padding)) if self.padding else frames
            narrow = self.linear(_spliced(narrow, self.first_kernel, config.dilation, 1)) if self.linear else narrow
            sums = self.affine(_spliced(narrow, self.last_kernel, config.dilation, config.stride).flatten(0, 1))
        outputs = self.norm(sums.relu()).view(frames.shape[0], -1, config.dim)
        return outputs if passed is None else outputs + passed

    def deferred(self, frames: Tensor) -> fused.Deferred:
        """The outputs without the residual, where `fused.applies`."""
        return fused.Deferred.of(self._convolved(frames, None), self.affine.bias).normalised(self.norm)

    def _convolved(self, frames: Tensor, bias: Tensor | None) -> Tensor:
        config, padding = self.config, self.padding
        if self.linear:
            frames, padding = convolved(frames, self.linear.weight, None, 1, padding, config.dilation), 0
        return convolved(frames, self.affine.weight, bias, config.stride, padding, config.dilation)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - self.config.span - 1) // self.config.stride + 1


def convolved(
    frames: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, padding: int = 0, dilation: int = 1
) -> Tensor:
    """`linear` over spliced frames, without copying them. In fp32 a convolution is also the faster plain product."""
    filters = weight.view(len(weight), 1, -1, frames.shape[2])
    if (filters.shape[2], stride, padding) == (1, 1, 0) and torch.is_autocast_enabled(frames.device.type):
        return functional.linear(frames, weight, bias)
    images, filters = frames[:, None].permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)
    sums = functional.conv2d(images, filters, bias, (1, stride), (0, padding), (1, dilation))
    return sums.permute(0, 2, 3, 1).squeeze(1)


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

    def forward(self, images: Tensor, lengths: Tensor | None, plus: Tensor | None = None, relu: bool = True) -> Tensor:
        """`plus` is added before the ReLU."""
        images = without_padding(images, lengths, time_axis=2)
        if fused.applies(images, self.norm):
            sums = fused.convolved(images, self.filters)
            deferred = fused.Deferred.of(_as_rows(sums)).normalised(self.norm)
            rows = deferred.written(None if plus is None else _as_rows(plus), relu)
            return rows.view(sums.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
        outputs = self.norm(self.filters(images).contiguous(memory_format=torch.channels_last))
        outputs = outputs if plus is None else outputs + plus
        return outputs.relu_() if relu else outputs

    def output_lengths(self, lengths: Tensor | None) -> Tensor | None:
        return None if lengths is None else (lengths - 1) // self.filters.stride[0] + 1


def as_frames(images: Tensor, dim: int) -> Tensor:
    """`dim` is the channels times the frequencies."""
    return images.permute(0, 2, 3, 1).reshape(images.shape[0], -1, dim)


def _as_rows(images: Tensor) -> Tensor:
    """The whole batch as one chunk."""
    return as_frames(images, images.shape[1] * images.shape[3]).flatten(0, 1)[None]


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

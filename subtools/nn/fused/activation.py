"""A TDNN-F's ReLU, batch norm, dropout and bypass, in two passes each way."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from subtools.kernels import kernel
from subtools.nn.fused.bits import bits, f32, narrow, wide


class Activation(torch.autograd.Function):
    """norm(relu(sums)) * scales[t // block] + bypass * frames[first + t * step], all (1, time, dim)."""

    @staticmethod
    def forward(
        context: Any, sums: Tensor, frames: Tensor, scales: Tensor, norm: Any, block: int, *bypass: float
    ) -> Tensor:
        mean, variance = _moments(bits(sums)[0])
        count = sums.shape[1]
        norm.running_mean.lerp_(torch.from_numpy(mean), norm.momentum)
        norm.running_var.lerp_(torch.from_numpy(variance * f32(count / max(count - 1, 1))), norm.momentum)
        context.arguments = (scales[0].numpy(), block, mean, 1 / np.sqrt(variance + f32(norm.eps)), *bypass)
        context.shape = frames.shape
        context.save_for_backward(sums)
        outputs = torch.empty_like(sums)
        _forward(bits(outputs)[0], bits(sums)[0], bits(frames)[0], *context.arguments)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (sums,) = context.saved_tensors
        to_sums = torch.empty_like(sums)
        to_frames = sums.new_zeros(context.shape) if context.needs_input_grad[1] else None
        _backward(
            bits(to_sums)[0],
            bits(sums)[0],
            bits(sums[:, :0] if to_frames is None else to_frames)[0],
            bits(gradient)[0],
            *context.arguments,
        )
        return to_sums, to_frames, *[None] * 6


@kernel
def _moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = np.zeros(sums.shape[1], f32), np.zeros(sums.shape[1], f32)
    for time in range(len(sums)):
        for i in range(len(mean)):
            active = max(wide(sums[time, i]), f32(0))
            mean[i] += active
            variance[i] += active * active
    for i in range(len(mean)):
        mean[i] /= len(sums)
        variance[i] = max(variance[i] / len(sums) - mean[i] * mean[i], 0)
    return mean, variance


@kernel
def _forward(
    outputs: np.ndarray, sums: np.ndarray, frames: np.ndarray,
    scales: np.ndarray, block: int, mean: np.ndarray, inverse: np.ndarray, bypass: float, first: int, step: int,
) -> None:  # fmt: skip
    for time in range(len(sums)):
        scale, passed = scales[time // block], frames[first + time * step]
        for i in range(len(mean)):
            normal = (max(wide(sums[time, i]), f32(0)) - mean[i]) * inverse[i]
            outputs[time, i] = narrow(normal * scale[i] + f32(bypass) * wide(passed[i]))


@kernel
def _backward(
    to_sums: np.ndarray, sums: np.ndarray, to_frames: np.ndarray, gradient: np.ndarray,
    scales: np.ndarray, block: int, mean: np.ndarray, inverse: np.ndarray, bypass: float, first: int, step: int,
) -> None:  # fmt: skip
    offset, slope, share = np.zeros_like(mean), np.zeros_like(mean), f32(1 / len(sums))
    for time in range(len(sums)):
        scale = scales[time // block]
        for i in range(len(mean)):
            scaled = wide(gradient[time, i]) * scale[i] * share
            offset[i] += scaled
            slope[i] += scaled * (max(wide(sums[time, i]), f32(0)) - mean[i])
    for i in range(len(mean)):
        slope[i] *= inverse[i] * inverse[i]
    for time in range(len(sums)):
        scale = scales[time // block]
        for i in range(len(mean)):
            total = wide(sums[time, i])
            change = (wide(gradient[time, i]) * scale[i] - offset[i] - (total - mean[i]) * slope[i]) * inverse[i]
            to_sums[time, i] = narrow(change if total > 0 else f32(0))
        if len(to_frames):
            passed = to_frames[first + time * step]
            for i in range(len(mean)):
                passed[i] = narrow(f32(bypass) * wide(gradient[time, i]))

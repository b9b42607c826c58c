"""ReLU, batch norm, dropout and bypass in two passes each way, for training in bf16 on a CPU.

There the matrix products are so fast that these steps, taken one by one, would last as long.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from subtools.kernels import kernel

MOST_THREADS = 2  # The kernels use one; with more, torch's own catch up.
f32, u32 = np.float32, np.uint32


def applies(sums: Tensor, norm: nn.Module) -> bool:
    on_cpu = sums.device.type == "cpu" and torch.get_num_threads() <= MOST_THREADS
    return on_cpu and sums.dtype == torch.bfloat16 and len(sums) == 1 and norm.training and type(norm) is nn.BatchNorm1d


class Activation(torch.autograd.Function):
    """norm(relu(sums)) * scales[t // block] + bypass * frames[first + t * step], all (1, time, dim)."""

    @staticmethod
    def forward(
        context: Any, sums: Tensor, frames: Tensor, scales: Tensor, norm: Any, block: int, *bypass: float
    ) -> Tensor:
        mean, variance = _moments(_bits(sums))
        count = sums.shape[1]
        norm.running_mean.lerp_(torch.from_numpy(mean), norm.momentum)
        norm.running_var.lerp_(torch.from_numpy(variance * f32(count / max(count - 1, 1))), norm.momentum)
        context.arguments = (scales[0].numpy(), block, mean, 1 / np.sqrt(variance + f32(norm.eps)), *bypass)
        context.shape = frames.shape
        context.save_for_backward(sums)
        outputs = torch.empty_like(sums)
        _forward(_bits(outputs), _bits(sums), _bits(frames), *context.arguments)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (sums,) = context.saved_tensors
        to_sums = torch.empty_like(sums)
        to_frames = sums.new_zeros(context.shape) if context.needs_input_grad[1] else None
        _backward(
            _bits(to_sums),
            _bits(sums),
            _bits(sums[:, :0] if to_frames is None else to_frames),
            _bits(gradient),
            *context.arguments,
        )
        return to_sums, to_frames, *[None] * 6


def _bits(values: Tensor) -> np.ndarray:
    return values.detach().contiguous().view(torch.uint16).numpy()[0]


@kernel
def _wide(bits: np.uint16) -> np.float32:
    return u32(u32(bits) << u32(16)).view(f32)


@kernel
def _narrow(value: np.float32) -> np.uint16:
    return np.uint16(u32(f32(value).view(u32) + u32(0x8000)) >> u32(16))


@kernel
def _moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = np.zeros(sums.shape[1], f32), np.zeros(sums.shape[1], f32)
    for time in range(len(sums)):
        for i in range(len(mean)):
            active = max(_wide(sums[time, i]), f32(0))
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
            normal = (max(_wide(sums[time, i]), f32(0)) - mean[i]) * inverse[i]
            outputs[time, i] = _narrow(normal * scale[i] + f32(bypass) * _wide(passed[i]))


@kernel
def _backward(
    to_sums: np.ndarray, sums: np.ndarray, to_frames: np.ndarray, gradient: np.ndarray,
    scales: np.ndarray, block: int, mean: np.ndarray, inverse: np.ndarray, bypass: float, first: int, step: int,
) -> None:  # fmt: skip
    offset, slope, share = np.zeros_like(mean), np.zeros_like(mean), f32(1 / len(sums))
    for time in range(len(sums)):
        scale = scales[time // block]
        for i in range(len(mean)):
            scaled = _wide(gradient[time, i]) * scale[i] * share
            offset[i] += scaled
            slope[i] += scaled * (max(_wide(sums[time, i]), f32(0)) - mean[i])
    for i in range(len(mean)):
        slope[i] *= inverse[i] * inverse[i]
    for time in range(len(sums)):
        scale = scales[time // block]
        for i in range(len(mean)):
            total = _wide(sums[time, i])
            change = (_wide(gradient[time, i]) * scale[i] - offset[i] - (total - mean[i]) * slope[i]) * inverse[i]
            to_sums[time, i] = _narrow(change if total > 0 else f32(0))
        if len(to_frames):
            passed = to_frames[first + time * step]
            for i in range(len(mean)):
                passed[i] = _narrow(f32(bypass) * _wide(gradient[time, i]))

"""Attentive pooling's softmax and weighted sums, without ever storing the weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from subtools.kernels import kernel
from subtools.nn.fused.bits import bits, f32, floats, narrow, wide


def attended_moments(frames: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The (chunks, dim) mean and variance of (chunks, time, dim) frames, weighted by softmax(scores) over time."""
    mean, square = _Attend.apply(frames, scores)
    return mean, (square - mean.square()).relu()


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, scores: Tensor) -> Tensor:
        totals = torch.zeros(4, len(frames), frames.shape[2])
        _forward(totals.numpy(), bits(frames), bits(scores))
        peak, weight, moments = totals[0], totals[1], totals[2:] / totals[1]
        context.save_for_backward(frames, scores, peak, weight, moments)
        return moments

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        frames, scores, peak, weight, moments = context.saved_tensors
        to_frames, to_scores = torch.empty(2, *frames.shape, dtype=torch.bfloat16)
        slopes = gradient / weight
        factors = torch.stack([peak, *slopes, (slopes * moments).sum(dim=0)])
        _backward(bits(to_frames), bits(to_scores), bits(frames), bits(scores), floats(factors))
        return to_frames, to_scores


@kernel
def _exp(exponent: np.float32) -> np.float32:
    """Of a number up to 0, within 0.02%. Unlike the library's, it is vectorised."""
    power = max(exponent * f32(1.442695), f32(-64))
    whole = np.floor(power)
    rest = power - whole
    fraction = f32(1) + rest * (f32(0.695424) + rest * (f32(0.226308) + rest * f32(0.078024)))
    return fraction * np.int32(np.int32(np.int32(whole) + np.int32(127)) << np.int32(23)).view(f32)


@kernel
def _forward(totals: np.ndarray, frames: np.ndarray, scores: np.ndarray) -> None:
    for chunk in range(frames.shape[0]):
        peak = totals[0, chunk]
        peak[:] = f32(-3e38)
        for time in range(frames.shape[1]):
            for i in range(frames.shape[2]):
                peak[i] = max(peak[i], wide(scores[chunk, time, i]))
        for time in range(frames.shape[1]):
            for i in range(frames.shape[2]):
                weight, value = _exp(wide(scores[chunk, time, i]) - peak[i]), wide(frames[chunk, time, i])
                totals[1, chunk, i] += weight
                totals[2, chunk, i] += weight * value
                totals[3, chunk, i] += weight * value * value


@kernel
def _backward(
    to_frames: np.ndarray, to_scores: np.ndarray, frames: np.ndarray, scores: np.ndarray, factors: np.ndarray
) -> None:
    for chunk in range(frames.shape[0]):
        peak, linear, square, average = factors[0, chunk], factors[1, chunk], factors[2, chunk], factors[3, chunk]
        for time in range(frames.shape[1]):
            for i in range(frames.shape[2]):
                weight, value = _exp(wide(scores[chunk, time, i]) - peak[i]), wide(frames[chunk, time, i])
                to_frames[chunk, time, i] = narrow(weight * (linear[i] + f32(2) * value * square[i]))
                to_scores[chunk, time, i] = narrow(weight * (value * (linear[i] + value * square[i]) - average[i]))

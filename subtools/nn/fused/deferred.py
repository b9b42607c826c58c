"""A layer's outputs, held as its matrix product and what is still to be done to it.

Batch norm, a gate and pooling need only each chunk's moments, and change only a scale and a shift. So they are plain
torch on small tensors, and the large one is read twice each way, whichever of them follow the product.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from subtools.kernels import kernel
from subtools.nn.fused.bits import bits, f32, floats, narrow, wide

NO_FLOOR = f32(-3e38)  # Kernels may assume that nothing is infinite.


@dataclass
class _Shared:
    """Between the two functions of one product."""

    bias: np.ndarray
    floor: np.float32
    scale: np.ndarray  # With which it was written.


@dataclass(frozen=True)
class Deferred:
    """`activated * scale + shift`, of shape (chunks, time, dim). It can be written out once."""

    sums: Tensor
    moments: Tensor  # (2, chunks, dim): the means over time of `activated` and of its square.
    scale: Tensor  # (dim,) or (chunks, dim), as is the shift.
    shift: Tensor
    shared: _Shared

    @classmethod
    def of(cls, sums: Tensor, bias: Tensor | None = None) -> Self:
        """`activated` is relu(sums + bias), or without a bias just the sums. The backward pass overwrites them."""
        zeros = torch.zeros(sums.shape[2])
        shared = _Shared(floats(zeros if bias is None else bias), NO_FLOOR if bias is None else f32(0), floats(zeros))
        sums, moments = _Moments.apply(sums.contiguous(), bias, shared)
        return cls(sums, moments, zeros + 1, zeros, shared)

    def normalised(self, norm: nn.BatchNorm1d | nn.BatchNorm2d) -> Self:
        """`norm(activated)`, in training. A row may hold the norm's channels several times over."""
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
        count, repeats = self.sums.numel() // norm.num_features, self.sums.shape[2] // norm.num_features
        mean, square = self.moments.view(2, -1, norm.num_features).mean(dim=1)
        variance = square.addcmul(mean, mean, value=-1).relu()
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() * (count / max(count - 1, 1)), norm.momentum)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return replace(
            self, scale=scale.repeat(repeats), shift=norm.bias.addcmul(mean, scale, value=-1).repeat(repeats)
        )

    def times(self, gate: Tensor) -> Self:
        return replace(self, scale=self.scale * gate, shift=self.shift * gate)

    def mean(self) -> Tensor:
        """Over time: (chunks, dim)."""
        return self.moments[0] * self.scale + self.shift

    def variance(self) -> Tensor:
        return (self.moments[1] - self.moments[0].square()).relu() * self.scale.square()

    def written(self, plus: Tensor | None = None, relu: bool = False) -> Tensor:
        """The outputs, perhaps with a tensor of their shape added, and then perhaps a ReLU."""
        scale, shift = (one.expand(len(self.sums), -1) for one in (self.scale, self.shift))
        return _Write.apply(self.sums, scale, shift, plus, relu, self.shared)


class _Moments(torch.autograd.Function):
    """It also passes the sums on to `_Write`, and finishes the gradient that comes back from there."""

    @staticmethod
    def forward(context: Any, sums: Tensor, bias: Tensor | None, shared: _Shared) -> tuple[Tensor, Tensor]:
        moments = torch.zeros(2, len(sums), sums.shape[2])
        _moments(moments.numpy(), bits(sums), shared.bias, shared.floor)
        context.shared = shared
        context.set_materialize_grads(False)
        context.save_for_backward(sums)
        return sums.view_as(sums), moments / sums.shape[1]

    @staticmethod
    def backward(context: Any, to_outputs: Tensor | None, to_moments: Tensor | None) -> tuple[Tensor | None, ...]:
        (sums,), shared = context.saved_tensors, context.shared
        chunks, time, dim = sums.shape
        slopes = torch.zeros(2, chunks, dim) if to_moments is None else to_moments / time
        scale, to_bias = np.broadcast_to(shared.scale, (chunks, dim)).copy(), torch.zeros(dim)
        gradient = _rows(to_outputs, dim)
        _finish(bits(sums), to_bias.numpy(), gradient, scale, floats(slopes), shared.bias, shared.floor)
        torch.autograd.graph.increment_version(sums)  # So that a second backward pass is refused.
        return sums.detach(), to_bias if context.needs_input_grad[1] else None, None


class _Write(torch.autograd.Function):
    """For the sums' gradient it returns that of the outputs, which spares a pass."""

    @staticmethod
    def forward(
        context: Any, sums: Tensor, scale: Tensor, shift: Tensor, plus: Tensor | None, relu: bool, shared: _Shared
    ) -> Tensor:
        outputs, shared.scale, context.shared = torch.empty_like(sums), floats(scale), shared
        last = (_rows(plus, sums.shape[2]), f32(0) if relu else NO_FLOOR)
        _write(bits(outputs), bits(sums), shared.bias, shared.floor, shared.scale, floats(shift), *last)
        context.save_for_backward(sums, outputs if relu else sums[:0])
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (sums, rectified), shared, gradient = context.saved_tensors, context.shared, gradient.contiguous()
        totals, masked = (
            torch.zeros(2, len(sums), sums.shape[2]),
            torch.empty_like(sums) if len(rectified) else gradient,
        )
        if len(rectified) or context.needs_input_grad[1]:
            _gather(
                totals.numpy(), bits(masked), bits(gradient), bits(rectified), bits(sums), shared.bias, shared.floor
            )
        return masked, totals[0], totals[1], masked if context.needs_input_grad[3] else None, None, None


def _rows(values: Tensor | None, dim: int) -> np.ndarray:
    """For `_row`, to which one row of zeros stands for all."""
    return np.zeros((1, 1, dim), np.uint16) if values is None else bits(values)


@kernel
def _row(rows: np.ndarray, chunk: int, time: int) -> np.ndarray:
    return rows[min(chunk, rows.shape[0] - 1), min(time, rows.shape[1] - 1)]


@kernel
def _moments(totals: np.ndarray, sums: np.ndarray, bias: np.ndarray, floor: np.float32) -> None:
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            for i in range(sums.shape[2]):
                activated = max(wide(sums[chunk, time, i]) + bias[i], floor)
                totals[0, chunk, i] += activated
                totals[1, chunk, i] += activated * activated


@kernel
def _write(
    outputs: np.ndarray, sums: np.ndarray, bias: np.ndarray, floor: np.float32,
    scale: np.ndarray, shift: np.ndarray, plus: np.ndarray, last_floor: np.float32,
) -> None:  # fmt: skip
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            added = _row(plus, chunk, time)
            for i in range(sums.shape[2]):
                activated = max(wide(sums[chunk, time, i]) + bias[i], floor)
                output = activated * scale[chunk, i] + shift[chunk, i] + wide(added[i])
                outputs[chunk, time, i] = narrow(max(output, last_floor))


@kernel
def _gather(
    totals: np.ndarray, masked: np.ndarray, gradient: np.ndarray, rectified: np.ndarray,
    sums: np.ndarray, bias: np.ndarray, floor: np.float32,
) -> None:  # fmt: skip
    """The gradients of the scale and the shift, after that of the last ReLU if there was one."""
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            for i in range(sums.shape[2] if len(rectified) else 0):
                masked[chunk, time, i] = gradient[chunk, time, i] * (wide(rectified[chunk, time, i]) > 0)
            for i in range(sums.shape[2]):
                change = wide(masked[chunk, time, i])
                totals[0, chunk, i] += change * max(wide(sums[chunk, time, i]) + bias[i], floor)
                totals[1, chunk, i] += change


@kernel
def _finish(
    sums: np.ndarray, to_bias: np.ndarray, gradient: np.ndarray, scale: np.ndarray, slopes: np.ndarray,
    bias: np.ndarray, floor: np.float32,
) -> None:  # fmt: skip
    """Replace the sums by their gradient."""
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            given = _row(gradient, chunk, time)
            for i in range(sums.shape[2]):
                total = wide(sums[chunk, time, i]) + bias[i]
                change = wide(given[i]) * scale[chunk, i] + slopes[0, chunk, i] + f32(2) * total * slopes[1, chunk, i]
                change = change if total > floor else f32(0)
                to_bias[i] += change
                sums[chunk, time, i] = narrow(change)

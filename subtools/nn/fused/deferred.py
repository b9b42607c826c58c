"""A layer's outputs, held as its matrix product and what is still to be done to it.

Batch norm, a gate and pooling need only each chunk's moments, and change only a scale and a shift. So they are plain
torch on small tensors, and the large one is read twice each way, whichever of them follow the product.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from subtools.kernels import kernel
from subtools.nn.fused.bits import bits, f32, floats, narrow, wide

Array = np.ndarray
NO_FLOOR = f32(-3e38)  # Kernels may assume that nothing is infinite.


class _Shared(NamedTuple):
    """What the kernels do to a product: max(max(sums + bias, floors[0]) * scale + shift, floors[1])."""

    bias: Array
    scale: Array  # (chunks, dim), as is the shift. `_Write` fills them in.
    shift: Array
    floors: Array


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
        zeros, floors = torch.zeros(sums.shape[2]), np.array([NO_FLOOR if bias is None else 0, NO_FLOOR], f32)
        scale, shift = np.zeros((2, len(sums), len(zeros)), f32)
        shared = _Shared(floats(zeros if bias is None else bias), scale, shift, floors)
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
        moments, context.shared = torch.zeros(2, len(sums), sums.shape[2]), shared
        _moments(moments.numpy(), bits(sums), shared.bias, shared.floors[0])
        context.set_materialize_grads(False)
        context.save_for_backward(sums)
        return sums.view_as(sums), moments / sums.shape[1]

    @staticmethod
    def backward(context: Any, to_outputs: Tensor | None, to_moments: Tensor | None) -> tuple[Tensor | None, ...]:
        (sums,) = context.saved_tensors
        chunks, time, dim = sums.shape
        slopes, to_bias = torch.zeros(2, chunks, dim) if to_moments is None else to_moments / time, torch.zeros(dim)
        _finish(bits(sums), to_bias.numpy(), _rows(to_outputs, dim), floats(slopes), *context.shared)
        torch.autograd.graph.increment_version(sums)  # So that a second backward pass is refused.
        return sums.detach(), to_bias if context.needs_input_grad[1] else None, None


class _Write(torch.autograd.Function):
    """For the sums' gradient it returns that of the outputs, which spares a pass."""

    @staticmethod
    def forward(
        context: Any, sums: Tensor, scale: Tensor, shift: Tensor, plus: Tensor | None, relu: bool, shared: _Shared
    ) -> Tensor:
        outputs, context.shared = torch.empty_like(sums), shared
        shared.scale[:], shared.shift[:], shared.floors[1] = floats(scale), floats(shift), 0 if relu else NO_FLOOR
        _write(bits(outputs), bits(sums), _rows(plus, sums.shape[2]), *shared)
        if needs_outputs := relu and plus is not None:  # The sums alone do not tell where this ReLU is active.
            shared.floors[1] = NO_FLOOR
        context.save_for_backward(sums, outputs if needs_outputs else None)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (sums, outputs), totals = context.saved_tensors, torch.zeros(2, *context.shared.scale.shape)
        gradient = gradient.contiguous() if outputs is None else torch.ops.aten.threshold_backward(gradient, outputs, 0)
        if context.needs_input_grad[1]:
            _gather(totals.numpy(), bits(gradient), bits(sums), *context.shared)
        return gradient, totals[0], totals[1], gradient if context.needs_input_grad[3] else None, None, None


def _rows(values: Tensor | None, dim: int) -> Array:
    """For `_row`, to which one row of zeros stands for all."""
    return np.zeros((1, 1, dim), np.uint16) if values is None else bits(values)


@kernel
def _row(rows: Array, chunk: int, time: int) -> Array:
    return rows[min(chunk, rows.shape[0] - 1), min(time, rows.shape[1] - 1)]


@kernel
def _moments(totals: Array, sums: Array, bias: Array, floor: np.float32) -> None:
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            for i in range(sums.shape[2]):
                activated = max(wide(sums[chunk, time, i]) + bias[i], floor)
                totals[0, chunk, i] += activated
                totals[1, chunk, i] += activated * activated


@kernel
def _write(outputs: Array, sums: Array, plus: Array, bias: Array, scale: Array, shift: Array, floors: Array) -> None:
    floor, last_floor = floors
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            added = _row(plus, chunk, time)
            for i in range(sums.shape[2]):
                output = max(wide(sums[chunk, time, i]) + bias[i], floor) * scale[chunk, i] + shift[chunk, i]
                outputs[chunk, time, i] = narrow(max(output + wide(added[i]), last_floor))


@kernel
def _gather(
    totals: Array, gradient: Array, sums: Array, bias: Array, scale: Array, shift: Array, floors: Array
) -> None:
    """The gradients of the scale and the shift."""
    floor, last_floor = floors
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            for i in range(sums.shape[2]):
                activated, change = max(wide(sums[chunk, time, i]) + bias[i], floor), wide(gradient[chunk, time, i])
                change = change if activated * scale[chunk, i] + shift[chunk, i] > last_floor else f32(0)
                totals[0, chunk, i] += change * activated
                totals[1, chunk, i] += change


@kernel
def _finish(
    sums: Array, to_bias: Array, gradient: Array, slopes: Array, bias: Array, scale: Array, shift: Array, floors: Array
) -> None:
    """Replace the sums by their gradient."""
    floor, last_floor = floors
    for chunk in range(sums.shape[0]):
        for time in range(sums.shape[1]):
            given = _row(gradient, chunk, time)
            for i in range(sums.shape[2]):
                total, change = wide(sums[chunk, time, i]) + bias[i], wide(given[i]) * scale[chunk, i]
                change = change if total * scale[chunk, i] + shift[chunk, i] > last_floor else f32(0)
                change += slopes[0, chunk, i] + f32(2) * total * slopes[1, chunk, i]
                change = change if total > floor else f32(0)
                to_bias[i] += change
                sums[chunk, time, i] = narrow(change)

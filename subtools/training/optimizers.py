"""The optimisers that a config can name."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from subtools.training.config import OptimizerConfig

MATRIX_MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 3  # The usual five even out more of the smallest singular values, and take longer.
ADAM_SIZE = 0.2  # The RMS of a typical Adam update, to which Muon's are scaled so that one rate serves both.


def make_optimizer(model: nn.Module, config: OptimizerConfig, fused: bool, bf16: bool) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"weight_decay": config.weight_decay, "fused": fused}
    if config.name == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=config.momentum, **options)
    kind = partial(Muon, bf16=bf16) if config.name == "muon" else torch.optim.AdamW
    return kind(model.parameters(), betas=(config.momentum, 0.999), **options)


class Muon(torch.optim.AdamW):
    """Matrices move along their momentum with its singular values evened out; other parameters follow AdamW.

    That does for a TDNN what natural gradient does in Kaldi. torch's own Muon takes only matrices, one at a time, and
    works in bf16 even where that is emulated.
    """

    def __init__(self, parameters: Iterable[Tensor], bf16: bool, **options: Any) -> None:
        super().__init__(parameters, **options)
        self.bf16 = bf16

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike = defaultdict(list)
        for parameter in group["params"]:
            if parameter.ndim == 2 and parameter.grad is not None:
                alike[parameter.shape].append(parameter)
        for shape, matrices in alike.items():
            updates = orthogonalised(torch.stack([self._look_ahead(matrix) for matrix in matrices]), self.bf16)
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, updates.unbind(), alpha=-group["lr"] * ADAM_SIZE * max(shape) ** 0.5)
        super().step()

    def _look_ahead(self, matrix: Tensor) -> Tensor:
        """Nesterov's momentum. It uses the gradient up, so that AdamW passes the matrix by."""
        gradient, matrix.grad = matrix.grad, None
        assert gradient is not None
        if not (state := self.state[matrix]):
            # AdamW loads no state without a step.
            state.update(momentum=torch.zeros_like(matrix), step=torch.zeros(()))
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - MATRIX_MOMENTUM), MATRIX_MOMENTUM)


def orthogonalised(matrices: Tensor, bf16: bool) -> Tensor:
    """(count, rows, columns), with each singular value over 2% of the matrix's norm brought to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT, bf16).mT
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    result = result.bfloat16() if bf16 else result
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result.float()

"""Compiled kernels for training in bf16 on a CPU.

There the matrix products are so fast that the steps between them, taken one by one, would last as long.
"""

import torch
from torch import Tensor, nn

from subtools.nn.fused.activation import Activation
from subtools.nn.fused.attention import attended_moments
from subtools.nn.fused.deferred import Deferred
from subtools.nn.fused.winograd import convolved

__all__ = ["Activation", "Deferred", "applies", "attended_moments", "convolved"]

MOST_THREADS = 2  # The kernels use one; with more, torch's own catch up.


def applies(inputs: Tensor, layer: nn.Module) -> bool:
    in_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return layer.training and inputs.device.type == "cpu" and in_bf16 and torch.get_num_threads() <= MOST_THREADS

"""numba has no bf16, so kernels see such tensors as uint16: the upper halves of float32 values."""

import numpy as np
import torch
from torch import Tensor

from subtools.kernels import kernel

f32, u32 = np.float32, np.uint32


def bits(values: Tensor) -> np.ndarray:
    """It shares the memory of a tensor that is contiguous and bf16."""
    return values.detach().bfloat16().contiguous().view(torch.uint16).numpy()


def floats(values: Tensor) -> np.ndarray:
    return values.detach().float().contiguous().numpy()


@kernel
def wide(value: np.uint16) -> np.float32:
    return u32(u32(value) << u32(16)).view(f32)


@kernel
def narrow(value: np.float32) -> np.uint16:
    return np.uint16(u32(f32(value).view(u32) + u32(0x8000)) >> u32(16))

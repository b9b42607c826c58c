"""Setting up the device, threads and memory allocator for training."""

import ctypes
import platform

import torch

from subtools import __version__
from subtools.inference.devices import cpu_has
from subtools.inference.torch_engine import cuda_device

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def set_up(gpu: int | None, threads: int | None) -> torch.device:
    """The chosen GPU, or else the first, or else the CPU."""
    if threads:
        torch.set_num_threads(threads)
    if gpu is not None or torch.cuda.is_available():
        return cuda_device(gpu or 0)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise each step returns its activations to the kernel and faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_MMAP_MAX, 0)
    return torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return cpu_has("avx512_bf16", "amx_bf16", "bf16")


def summary(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    return f"subtools {__version__}, torch {torch.__version__}, on {platform.node()} with {name}"

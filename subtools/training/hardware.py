"""Setting up the device, threads and memory allocator for training."""

import ctypes
import importlib
import os
import platform

import torch

from subtools import __version__
from subtools.errors import UserError
from subtools.inference.devices import cpu_has

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
SHOWN_VARIABLES = ("CUDA_", "ASCEND_RT_", "GLOO_", "NCCL_", "HCCL_", "SLURM_JOB_ID", "JOB_ID")


def set_up(name: str, threads: int) -> torch.device:
    torch.set_num_threads(threads)
    # oneDNN compiles a kernel for each shape of product, and batches of whole utterances have thousands of shapes.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "4096")  # Kernels, of about 0.4 MB each.
    if name.startswith("npu"):
        importlib.import_module("torch_npu")  # It teaches torch the device and the hccl back end.
    device = torch.device(name)
    if device.type != "cpu":
        module = torch.get_device_module(device)
        if device.index >= (count := module.device_count()):
            raise UserError(f"torch {torch.__version__} cannot use {name}, since it sees {count} such devices")
        module.set_device(device)
        torch.backends.cudnn.benchmark = True  # Only speaker networks convolve, and their batches have one shape.
    elif platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise each step returns its activations to the kernel and faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_MMAP_MAX, 0)
    return device


def seed(device: torch.device, value: int) -> None:
    torch.default_generator.manual_seed(value)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(value)


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "npu":
        return torch.get_device_module(device).is_bf16_supported()
    # oneDNN does the products. A build of torch may lack it, and ONEDNN_MAX_CPU_ISA may hold it back.
    onednn_can = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return onednn_can and cpu_has("avx512_bf16", "amx_bf16", "bf16")


def summary(device: torch.device) -> str:
    name = "cpu" if device.type == "cpu" else f"{device} ({torch.get_device_module(device).get_device_name(device)})"
    variables = [f"{key}={value}" for key, value in sorted(os.environ.items()) if key.startswith(SHOWN_VARIABLES)]
    machine = f"{platform.node()}, pid {os.getpid()}, {name}, {torch.get_num_threads()} threads"
    versions = f"subtools {__version__}, torch {torch.__version__}, Python {platform.python_version()}"
    return "; ".join(filter(None, [machine, versions, " ".join(variables)]))

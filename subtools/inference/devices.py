"""Choosing a device and a precision."""

from pathlib import Path
from typing import Literal

from subtools.errors import UserError

Precision = Literal["fp32", "bf16"]


def parse_gpu_id(text: str) -> int | None:
    """`--gpu-id`, which counts within CUDA_VISIBLE_DEVICES. Empty means that none was chosen."""
    if not text.strip():
        return None
    if not text.strip().isdecimal():
        raise UserError(f"--gpu-id takes the number of one GPU, not {text!r}")
    return int(text)


def cpu_has(*flags: str) -> bool:
    """Whether the processor has any of these features, as Linux names them."""
    return not set(Path("/proc/cpuinfo").read_text().partition("\n\n")[0].split()).isdisjoint(flags)

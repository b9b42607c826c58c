"""This machine's NVIDIA GPUs, as nvidia-smi gives them.

That opens no CUDA context, which in exclusive mode would take a GPU from someone else, or fail.
"""

import logging
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from subtools.errors import UserError

DEVICE_FILES = Path("/dev")
QUERY_SECONDS = 60

logger = logging.getLogger(__name__)
_claims: list[socket.socket] = []


class Gpu(NamedTuple):
    uuid: str
    free: int  # MiB.


def visible() -> list[Gpu]:
    """In the order in which `--gpu-id` and torch count them."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    installed = _installed() if names != "" else {}
    if names is None:
        return list(installed.values())
    found = []
    for name in map(str.strip, names.split(",")):
        matches = [gpu for index, gpu in installed.items() if name == index or (name and gpu.uuid.startswith(name))]
        if name.startswith("MIG-"):
            matches = [Gpu(name, 0)]
        if len(matches) != 1:  # CUDA too stops at the first name that it does not know.
            break
        found += matches
    return found


def claim_freest(gpus: list[Gpu], count: int) -> list[int]:
    """The ids of those with most free memory, passing over any that another subtools process has claimed."""
    order = sorted(range(len(gpus)), key=lambda index: -gpus[index].free)
    claimed: list[int] = []
    for index in order:
        if len(claimed) < count and _claim(gpus[index]):
            claimed.append(index)
    return (claimed + [index for index in order if index not in claimed])[:count]


def _claim(gpu: Gpu) -> bool:
    """Jobs that start together all see the same GPU as free. A socket's name has one owner, and ends with it."""
    claim = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        claim.bind(f"\0subtools-{gpu.uuid}")
        _claims.append(claim)
        return True
    claim.close()
    return False


def _installed() -> dict[str, Gpu]:
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        result = subprocess.run(query, capture_output=True, text=True, timeout=QUERY_SECONDS)
    except subprocess.TimeoutExpired:
        raise UserError(f"nvidia-smi gave no answer on {os.uname().nodename} in {QUERY_SECONDS} s") from None
    except FileNotFoundError:
        if any(DEVICE_FILES.glob("nvidia[0-9]*")):
            raise UserError(
                f"{os.uname().nodename} has GPUs, but nvidia-smi is not on PATH; add its folder in path.sh, "
                "or set CUDA_VISIBLE_DEVICES to nothing to use the CPU"
            ) from None
        return {}
    if result.returncode:
        logger.warning(f"nvidia-smi failed, so no GPU is used: {' '.join((result.stdout + result.stderr).split())}")
        return {}
    rows = (line.split(", ") for line in result.stdout.splitlines())
    return {row[0]: Gpu(row[1], int(row[2]) if row[2].isdecimal() else 0) for row in rows if len(row) == 3}

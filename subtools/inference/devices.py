"""From `--gpu-id`, `--nproc` and `--omp-num-threads` to devices, alike for training, extraction and decoding."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

from subtools.errors import UserError
from subtools.inference import gpus
from subtools.jobs.dispatch import Jobs
from subtools.jobs.local import available_cores
from subtools.options import Options

Precision = Literal["auto", "fp32", "bf16", "int8"]
IDLE_GPU = "this job asked the scheduler for a GPU, but sees none and uses the CPU; to ask for none, add --gpu 0 to cmd"

logger = logging.getLogger(__name__)


class Devices(Options):
    """What was asked for. Only the machine that runs a job can say which GPUs that means."""

    count: int = 1  # Processes.
    gpu: Literal["no", "if any", "yes"] = "no"
    gpu_ids: tuple[int, ...] = ()  # Without them, those with most free memory.
    threads: int = 1  # For each process.
    granted: bool = False  # Whether a scheduler holds GPUs for the job.

    def pick(self, count: int) -> list[int | None]:
        """A GPU for each of `count` processes on this machine, or None for the CPU."""
        if not (there := self.check(count)):
            return [None] * count
        return [*(self.gpu_ids[:count] or gpus.claim_freest(there, count))]

    def gpu_for(self, job: int) -> int | None:
        """For a job of a fan-out, counted from 1."""
        gpu = self.gpu_ids[job - 1] if self.gpu_ids else self.pick(1)[0]
        if gpu is None and self.granted:
            logger.warning(IDLE_GPU)
        return gpu

    def check(self, count: int) -> list[gpus.Gpu]:
        there = gpus.visible() if self.gpu != "no" else []
        within = " within CUDA_VISIBLE_DEVICES" * ("CUDA_VISIBLE_DEVICES" in os.environ)
        has = f"{os.uname().nodename} has {len(there)}{within}"
        if missing := [gpu for gpu in self.gpu_ids if gpu >= len(there)]:
            raise UserError(f"--gpu-id {missing[0]}: no such GPU; {has}")
        if len(there) < count and (there or self.gpu == "yes"):
            raise UserError(f"too few GPUs: {count} asked for, and {has}")
        return there


def for_training(jobs: Jobs, gpu_id: str, nproc: int | None, threads: int | None) -> tuple[Jobs, Devices]:
    """Each of the jobs is a machine that runs `count` ranks. Unless told otherwise, that is one, on a GPU."""
    devices = _choose(jobs, gpu_id, nproc or (None if gpu_id.strip() else jobs.option("--gpu") or 1))
    return _settle(jobs, devices, threads, each=devices.count, at_once=jobs.nj)


def for_inference(jobs: Jobs, gpu_id: str, nproc: int | None, threads: int | None) -> tuple[Jobs, Devices]:
    """A job for each GPU or process that is asked for, and otherwise `--nj` jobs on the CPU."""
    devices = _choose(jobs, gpu_id, nproc)
    if devices.gpu != "no" or nproc:
        jobs = replace(jobs, nj=devices.count)
    elif jobs.option("--gpu"):
        devices = Devices(gpu="if any")
    return _settle(jobs, devices, threads, each=1, at_once=jobs.nj if devices.count > 1 else None)


def _choose(jobs: Jobs, gpu_id: str, nproc: int | None) -> Devices:
    if not gpu_id.strip():
        return Devices(count=nproc or 1, gpu="if any" if nproc and jobs.option("--gpu") != 0 else "no")
    if not re.fullmatch(r"\s*\d+((\s*,\s*|-|\s+)\d+)*\s*", gpu_id, re.ASCII):
        raise UserError(f"--gpu-id takes numbers such as 0,1,2 or 0-1-2, not {gpu_id!r}")
    ids = tuple(map(int, re.findall(r"\d+", gpu_id)))
    if len(set(ids)) < len(ids):
        raise UserError(f"--gpu-id {gpu_id} names a GPU twice")
    if nproc not in (None, len(ids)):
        raise UserError(f"--gpu-id {gpu_id} and --nproc {nproc} disagree; give one of them")
    # A scheduler chooses for itself.
    return Devices(count=len(ids), gpu="yes", gpu_ids=() if jobs.may_be_remote else ids)


def _settle(jobs: Jobs, devices: Devices, threads: int | None, each: int, at_once: int | None) -> tuple[Jobs, Devices]:
    """Share out the threads, and have the dispatcher provide for jobs of `each` processes."""
    if jobs.may_be_remote:
        threads = threads or max(1, (jobs.option("--num-threads") or 1) // each)
        if devices.gpu != "no":
            jobs = jobs.with_option("--gpu", each)
        if each * threads > 1:
            jobs = jobs.with_option("--num-threads", each * threads)
    else:
        devices.check(devices.count)
        limit = os.environ.get("OMP_NUM_THREADS", "")
        launched = os.environ.get("HOROVOD_LOCAL_SIZE") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")
        share = available_cores() // (each * jobs.nj * (int(launched) if launched.isdecimal() else 1))
        threads = threads or max(1, min(share, int(limit)) if limit.isdecimal() else share)
        if at_once:
            jobs = jobs.with_option("--max-jobs-run", at_once)
    return jobs, devices.model_copy(update={"threads": threads, "granted": jobs.may_be_remote and devices.gpu != "no"})


def cpu_has(*flags: str) -> bool:
    """Whether the processor has any of these features, as Linux names them."""
    return not set(Path("/proc/cpuinfo").read_text().partition("\n\n")[0].split()).isdisjoint(flags)

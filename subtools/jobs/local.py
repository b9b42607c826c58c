"""`run.pl`: jobs on this machine, each with a log in Kaldi's format."""

import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from subtools.errors import UserError
from subtools.jobs.processes import STOP_SIGNALS, as_in_shell
from subtools.jobs.request import Failure, Request

GRACE_SECONDS = 30  # For a cancelled job to save its work.


def available_cores() -> int:
    return len(os.sched_getaffinity(0))


def run(request: Request, action: Callable[[int], int] | None = None) -> Generator[Failure, None, None]:
    """Run every job in a process of its own, and yield each failure as it happens.

    `action(job)` is Python that does what the job's command would, and returns its exit status. It spares each
    job the start-up that this process has already paid for. Jobs end when this does, however it ends.
    """

    def in_bash(job: int) -> int:
        for number in STOP_SIGNALS:  # They reach the command too, which may need time to save its work.
            signal.signal(number, lambda *_: None)
        return as_in_shell(subprocess.call(["bash", "-c", request.command(job)], stdin=subprocess.DEVNULL))

    def reap(sentinel: int) -> tuple[int, int]:
        job, process, started = running.pop(sentinel)
        process.join()
        status = as_in_shell(process.exitcode or 0)
        _end_log(request.log(job), status, time.time() - started, request.threads)
        return job, status

    waiting, failed = _pick(request)
    limit = _most_at_once(request)
    running: dict[int, tuple[int, BaseProcess, float]] = {}
    yield from failed
    lifeline = os.pipe()
    try:
        while waiting or running:
            while waiting and len(running) < limit:
                job = waiting.pop(0)
                _start_log(request.log(job), request.command(job))
                process: BaseProcess = multiprocessing.get_context("fork").Process(
                    target=_be_job, args=(job, action or in_bash, request.log(job), lifeline)
                )
                process.start()
                running[process.sentinel] = (job, process, time.time())
            for sentinel in running.keys() & wait(list(running)):
                job, status = reap(sentinel)
                if status:
                    yield Failure.of_status(job, status)
    finally:
        for end in lifeline:
            os.close(end)
        for sentinel in list(running):
            reap(sentinel)


def _be_job(job: int, action: Callable[[int], int], log: Path, lifeline: tuple[int, int]) -> None:
    def end_with_dispatcher() -> None:
        os.read(lifeline[0], 1)  # Returns once the dispatcher's end is closed.
        os.killpg(0, signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    os.setpgrp()
    os.close(lifeline[1])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_dispatcher, daemon=True).start()
    sys.stdout = sys.stderr = log.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)
    sys.exit(action(job))


def _pick(request: Request) -> tuple[list[int], list[Failure]]:
    """The jobs to run under `--pick`, and those that failed before and stay so."""
    pick = {option[0]: option[-1] for option in request.options}.get("--pick", "all")
    if pick not in ("all", "failed", "incomplete"):
        raise UserError(f"--pick takes all, failed or incomplete, not {pick!r}")
    waiting, failed = [], []
    for job in request.jobs:
        log = request.log(job)
        codes = re.findall(rb"# Ended \(code (\d+)", log.read_bytes()) if pick != "all" and log.exists() else []
        if not codes or (int(codes[-1]) and pick == "failed"):
            waiting.append(job)
        elif int(codes[-1]):
            failed.append(Failure.of_status(job, int(codes[-1])))
    return waiting, failed


def _most_at_once(request: Request) -> int:
    if limits := request.counts("--max-jobs-run", "-tc"):
        return max(1, min(limits))
    if any(request.counts("--gpu")):
        return max(1, len(list(Path("/dev").glob("nvidia[0-9]*"))))
    return max(1, available_cores() // request.threads)


def _start_log(log: Path, command: str) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(os.fsencode(f"# {command}\n# Running on {os.uname().nodename}\n# Started at {time.ctime()}\n#\n"))


def _end_log(log: Path, status: int, seconds: float, threads: int) -> None:
    with log.open("a") as file:
        file.write(f"# Accounting: time={seconds:.0f} threads={threads}\n")
        file.write(f"# Ended (code {status}) at {time.ctime()}, elapsed time {seconds:.0f} seconds\n")

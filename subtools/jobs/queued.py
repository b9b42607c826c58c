"""`queue.pl` and `slurm.pl`: jobs on a scheduler.

A job ends by leaving an empty file, `JOB.STATUS`, in a folder of this submission's own. That folder is read often.
The scheduler is asked seldom, and only so as to learn of jobs that will never leave one.
"""

import logging
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from subtools.errors import UserError
from subtools.files import remove
from subtools.jobs import nfs
from subtools.jobs.request import Failure, Request
from subtools.jobs.scheduler import RETRY_SECONDS, UNREACHABLE, CommandError, Scheduler, State, call

QUERY_SECONDS = 10  # Between questions to the scheduler; half of it while a job is unaccounted for.
RECORD_SECONDS = 14  # Grid Engine's records may come 15 s after a job's end, which the next question then sees.
LEAVE_SECONDS = 10  # For cancelled jobs to end.

# The traps keep both shells alive while a signalled command saves its work, since a scheduler kills whatever
# outlives the script. Slurm's warning reaches only the script, which passes it on.
SCRIPT = """#!/bin/bash
_job={job} _variable={variable} _folder={folder} _log={log}
_command={command}
if [[ $_variable ]]; then _log=${{_log//$_variable/$_job}} _command=${{_command//$_variable/$_job}}; fi

# NFS may show the folder late. If it never comes, nobody waits for this job any more.
until [[ -d $_folder ]]; do ((SECONDS < {patience})) || exit 1; sleep 1; done
cd {cwd} && exec >"$_log" 2>&1 </dev/null || exit 1
echo "# Running on $HOSTNAME"
echo "# Started at $(date)"
echo "# $_command"
[[ ${{CUDA_VISIBLE_DEVICES:-}} != NoDevFiles ]] || unset CUDA_VISIBLE_DEVICES
SECONDS=0
for _signal in TERM USR1 USR2 XCPU; do trap "trap '' $_signal; kill -$_signal -- -$$ 2>/dev/null" $_signal; done
(
  for _signal in TERM USR1 USR2 XCPU; do trap "exit $((128 + $(kill -l $_signal)))" $_signal; done
  [[ ! -f path.sh ]] || . ./path.sh
  eval "$_command"
) &
while wait $!; _status=$?; kill -0 $! 2>/dev/null; do :; done
echo "# Accounting: time=$SECONDS threads={threads}"
echo "# Finished at $(date) with status $_status"
exec &>/dev/null
: >"$_folder/$_job.$_status"
exit $((_status != 0)) # To Grid Engine, 99 and 100 are orders.
"""

logger = logging.getLogger(__name__)


def run(scheduler: Scheduler) -> Generator[Failure, None, None]:
    """Run the scheduler's request, and yield each failure as it becomes known. Jobs end when this does."""
    request, command = scheduler.request, scheduler.submission()
    for job in request.jobs:
        request.log(job).parent.mkdir(parents=True, exist_ok=True)
    for pause in (*RETRY_SECONDS, None):
        with ExitStack() as stack:  # Each try has its own folder, in case one that timed out went through after all.
            script = stack.enter_context(_script(scheduler))
            try:
                with _signals_held():
                    waiting = _Waiting(scheduler, _submit(command, script), script.parent)
                    stack.enter_context(waiting.cancelling())
            except CommandError as error:
                if not (pause and UNREACHABLE.search(str(error))):
                    hint = f"for other queues or options, see {scheduler.CONFIG} in docs/clusters.md"
                    raise UserError(f"could not submit with `{shlex.join(command)}`: {error}; {hint}") from None
                logger.warning(f"{error}; trying again")
                time.sleep(pause)
            else:
                yield from waiting.failures()
                return


@contextmanager
def _script(scheduler: Scheduler) -> Iterator[Path]:
    request = scheduler.request
    logs = Path(request.log_pattern)
    name = re.sub(r"^(?![a-zA-Z])|\W", "_", logs.stem.replace(request.variable or "", "").strip("."), flags=re.ASCII)
    place = request.log(request.jobs[0]).absolute().parent
    folder = (place.parent if place.name == "log" else place) / "q" / f"{name}.{os.urandom(4).hex()}"
    folder.mkdir(parents=True)
    texts = {"variable": request.variable or "", "folder": folder, "log": request.log_pattern, "cwd": Path.cwd()}
    quoted = {key: shlex.quote(str(text)) for key, text in (texts | {"command": request.command_pattern}).items()}
    job = f"${scheduler.JOB_VARIABLE}" if len(request.jobs) > 1 else request.jobs[0]
    try:
        script = folder / f"{name}.sh"
        script.write_bytes(
            os.fsencode(SCRIPT.format(job=job, patience=nfs.PATIENCE, threads=request.threads, **quoted))
        )
        for number in request.jobs:  # An earlier run's log must not pass for this one's.
            if request.log(number).is_file():
                request.log(number).unlink()
        yield script
    finally:
        remove(folder)


@contextmanager
def _signals_held() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _submit(command: list[str], script: Path) -> str:
    printed = call(*command, str(script))
    if not (match := re.search(r"^(\d+)([.;]\S*)?$", printed, re.M)):
        raise CommandError(f"expected a job's id, but got {printed.strip()!r}")
    return match[1]


class _Waiting:
    def __init__(self, scheduler: Scheduler, array: str, folder: Path) -> None:
        self.scheduler, self.array, self.folder = scheduler, array, folder
        self.request: Request = scheduler.request
        self.left = set(self.request.jobs)
        self.seen_running: set[int] = set()
        self.gone_since: dict[int, float] = {}
        self.may_be_queued = False  # Whether a job that was given up is still with the scheduler.
        self.warned = False

    @contextmanager
    def cancelling(self) -> Iterator[None]:
        """Cancel what is left at the end. If this process is killed outright, a shell that it leaves behind does."""
        guard = subprocess.Popen(
            ["sh", "-c", 'read -r line || exec "$0" "$1"', self.scheduler.CANCEL, self.array],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True,
        )  # fmt: skip
        try:
            yield
        finally:
            self.left -= self._statuses().keys()
            if self.left or self.may_be_queued:
                self.scheduler.cancel(self.array)
            guard.communicate(b"\n")
            deadline = time.monotonic() + LEAVE_SECONDS
            with suppress(CommandError):
                while self.left and time.monotonic() < deadline:
                    time.sleep(0.5)
                    self.left = {job for job, state in self._states().items() if state.kind == "running"}

    def failures(self) -> Iterator[Failure]:
        started = asked = time.monotonic()
        while self.left:
            time.sleep(min(0.5, 0.02 + (time.monotonic() - started) / 50))
            for job, status in self._statuses().items():
                if job in self.left:
                    self.left.remove(job)
                    if status:
                        yield Failure.of_status(job, status)
            if self.left and time.monotonic() - asked > QUERY_SECONDS / (
                2 if self.left & self.gone_since.keys() else 1
            ):
                yield from self._ask()
                asked = time.monotonic()

    def _statuses(self) -> dict[int, int]:
        ended = (re.fullmatch(r"(\d+)\.(\d+)", file.name) for file in self.folder.iterdir())
        return {int(match[1]): int(match[2]) for match in ended if match}

    def _states(self) -> dict[int, State]:
        return self.scheduler.states(self.array, sorted(self.left))

    def _ask(self) -> Iterator[Failure]:
        try:
            states = self._states()
        except CommandError as error:
            if not self.warned:
                logger.warning(f"cannot ask after job {self.array}, and will go on waiting: {error}")
            self.warned = True
            return
        nfs.refresh(self.folder)
        ended = self._statuses()
        for job, state in states.items():
            if state.kind in ("waiting", "running"):
                self.gone_since.pop(job, None)
                self.seen_running |= {job} if state.kind == "running" else set()
            elif job not in ended and self._has_had_its_time(job, state):
                self.left.remove(job)
                if state.kind != "succeeded":
                    self.may_be_queued = True
                    yield Failure(
                        job, state.why or "left the queue with no result: it was deleted, or its machine died"
                    )

    def _has_had_its_time(self, job: int, state: State) -> bool:
        """A job has ended, but its file is not here. Only the scheduler can tell a failure from a late file."""
        if state.kind == "failed":
            return True
        may_have_run = job in self.seen_running or state.kind == "untraceable"
        is_late = state.kind == "succeeded" or (may_have_run and nfs.is_remote(self.folder))
        waited = time.monotonic() - self.gone_since.setdefault(job, time.monotonic())
        return waited > (nfs.PATIENCE if is_late else RECORD_SECONDS)

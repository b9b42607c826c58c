"""Slurm."""

import re
from collections.abc import Collection
from pathlib import Path

from subtools.jobs.scheduler import CommandError, Scheduler, State, call

FAILED = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT")
# Slurm accepts some requests that it can never meet, and leaves them pending for one of these reasons.
HOPELESS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)"
    r"|(QOS|Assoc)Max\w+PerJob\w*|JobHoldMaxRequeue|launch.failed.requeued.held"
)


class Slurm(Scheduler):
    CONFIG = Path("conf/slurm.conf")
    DEFAULT_CONFIG = """
        command sbatch --export=PATH --ntasks-per-node=1
        option time=* --time $0
        option signal=* --signal B:$0
        option mem=* --mem-per-cpu $0
        option mem=0
        option num_threads=* --cpus-per-task $0
        option partition=* -p $0
        option account=* --account $0
        option gpu=0
        option gpu=* -p gpu --gres=gpu:$0
    """
    JOB_VARIABLE = "SLURM_ARRAY_TASK_ID"
    CANCEL = "scancel"

    def submission(self) -> list[str]:
        jobs, limits = self.request.jobs, self.request.counts("--max-jobs-run")
        array = f"--array={jobs[0]}-{jobs[-1]}" + (f"%{limits[-1]}" if limits else "")
        return [*self.config.command, "--parsable", "--output=/dev/null", *self.arguments(), *[array] * (len(jobs) > 1)]

    def states(self, array: str, jobs: Collection[int]) -> dict[int, State]:
        try:
            listed = call("squeue", "--noheader", "--array", "--states=all", f"--jobs={array}", "--format=%K|%T|%P|%r")
        except CommandError as error:
            if "Invalid job id" not in str(error):
                raise
            listed = ""  # Slurm forgets a job some minutes after its end.
        found = {
            int(job) if job.isdecimal() else self.request.jobs[0]: _state(*fields)
            for job, *fields in re.findall(r"^(.*?)\|(.*?)\|(.*?)\|(.*)$", listed, re.M)
        }
        return {job: found.get(job, State("untraceable")) for job in jobs}


def _state(state: str, partitions: str, reason: str) -> State:
    if state in FAILED:
        return State("failed", f"ended in Slurm's state {state}" + (f" ({reason})" if reason != "None" else ""))
    if state != "PENDING":
        return State("succeeded" if state == "COMPLETED" else "running")
    if HOPELESS.fullmatch(reason) and "," not in partitions:  # Of several partitions, the reason speaks of only one.
        return State("failed", f"can never start in partition {partitions} ({reason})")
    return State("waiting")

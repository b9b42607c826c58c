"""Grid Engine."""

import math
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from subtools.jobs.scheduler import CommandError, Scheduler, State, call


class Resource(NamedTuple):
    type: str
    consumable: str  # NO, JOB, or YES, which means for each slot.


class GridEngine(Scheduler):
    CONFIG = Path("conf/queue.conf")
    DEFAULT_CONFIG = """
        command qsub -v PATH -cwd -S /bin/bash -j y -l arch=*64*
        option mem=* -l mem_free=$0,ram_free=$0
        option mem=0
        option num_threads=* -pe smp $0
        option num_threads=1
        default gpu=0
        option gpu=0
        option gpu=* -l gpu=$0 -q *.q
    """
    JOB_VARIABLE = "SGE_TASK_ID"
    CANCEL = "qdel"

    def submission(self) -> list[str]:
        jobs, limits = self.request.jobs, self.request.counts("--max-jobs-run")
        array = ["-t", f"{jobs[0]}-{jobs[-1]}", *(["-tc", str(limits[-1])] if limits else [])] if len(jobs) > 1 else []
        return [*self.config.command, "-terse", "-o", "/dev/null", "-e", "/dev/null", *self.arguments(), *array]

    def arguments(self) -> list[str]:
        arguments = self._sharing_gpus(super().arguments())
        if chosen := [word for option in self.request.options if option[0] == "-q" for word in option]:
            # qsub would take any of these and of the config's queues, so the config's are left out.
            return [word for before, word in pairwise(["", *arguments]) if "-q" not in (before, word)] + chosen
        return arguments

    def _sharing_gpus(self, arguments: list[str]) -> list[str]:
        """Where GPUs count for each slot, `--gpu 1 --num-threads 4` would take four, so each slot asks for a share."""
        gpus = self.options.get("gpu", "0")
        if gpus == "0" or not gpus.isdecimal() or self.request.threads == 1:
            return arguments
        share = math.floor(int(gpus) / self.request.threads * 1e6) / 1e6
        for name in re.findall(r"(\w+)=\$0", " ".join(self.config.rules.get(("gpu", "*"), []))):
            if name in self._resources and self._resources[name].consumable == "YES":
                arguments = [re.sub(rf"\b{name}={gpus}\b", f"{name}={share}", word) for word in arguments]
        return arguments

    def states(self, array: str, jobs: Collection[int]) -> dict[int, State]:
        try:
            listing = ElementTree.fromstring(call("qstat", "-xml", "-g", "d", "-s", "prs"))
        except ElementTree.ParseError as error:
            raise CommandError(f"qstat: {error}") from None
        if listing.tag != "job_info":
            raise CommandError(f"qstat: {' '.join(''.join(listing.itertext()).split())}")
        found = {
            int(entry.findtext("tasks") or self.request.jobs[0]): self._state(array, entry.findtext("state", ""))
            for entry in listing.iter("job_list")
            if entry.findtext("JB_job_number") == array
        }
        if all(state.kind == "waiting" for state in found.values()) and found and self._refusal:
            return dict.fromkeys(jobs, State("failed", self._refusal))
        gone = [job for job in jobs if job not in found]
        found |= self._accounts(array, gone) if gone else {}
        return {job: found[job] for job in jobs}

    def _state(self, array: str, letters: str) -> State:
        if "E" not in letters:
            return State("waiting" if "q" in letters else "running")
        reason = re.search(r"^error reason\s*\d*:\s*(.*)", call("qstat", "-j", array), re.M)
        return State("failed", f"is in Grid Engine's state {letters}" + (f" ({reason[1]})" if reason else ""))

    def _accounts(self, array: str, jobs: list[int]) -> dict[int, State]:
        """How jobs ended. The records come up to 15 s late, and a job deleted while it waited gets none."""
        try:
            records = call("qacct", "-j", array)
        except CommandError as error:
            return dict.fromkeys(
                jobs, State("unrecorded" if re.search("job.*not found", str(error)) else "untraceable")
            )
        found = {}
        for job, failed, status in re.findall(
            r"^taskid +(\w+).*?^failed +(\d+).*?^exit_status +(\d+)", records, re.M | re.S
        ):
            state = State("failed", f"was killed or failed, with status {status} (see `qacct -j {array}`)")
            found[int(job) if job.isdecimal() else jobs[0]] = State("succeeded") if failed == status == "0" else state
        return {job: found.get(job, State("unrecorded")) for job in jobs}

    @cached_property
    def _refusal(self) -> str:
        """Why even an empty cluster could not run the request, if so. Grid Engine would leave it waiting for ever.

        `qsub -w e` would also refuse any request for a measured value, such as mem_free, so this asks without those.
        """
        words = [*self.config.command, *self.arguments()]
        if "-w" in words or not self._resources:
            return ""
        trial = words[:1]
        for before, word in pairwise(words):
            if before != "-l":
                trial.append(word)
            elif fixed := [
                item for item in re.sub(r"\bmem_free=", "mem_total=", word).split(",") if self._is_fixed(item)
            ]:
                trial.append(",".join(fixed))
            else:
                trial.pop()
        try:
            call(*trial, "-w", "v", "-b", "y", "true")
        except CommandError as error:
            if "no suitable queues" in str(error):
                return f"can never start: no queue can meet `{shlex.join(words[1:])}`"
        return ""

    def _is_fixed(self, request: str) -> bool:
        name = request.partition("=")[0]
        kind, consumable = self._resources.get(name, ("", ""))
        return name == "mem_total" or consumable != "NO" or kind not in ("MEMORY", "DOUBLE", "INT")

    @cached_property
    def _resources(self) -> dict[str, Resource]:
        """By name and by shortcut."""
        rows = []
        with suppress(CommandError):
            rows = [line.split() for line in call("qconf", "-sc").splitlines() if not line.startswith("#")]
        return {name: Resource(row[2], row[5]) for row in rows if len(row) > 5 for name in row[:2]}

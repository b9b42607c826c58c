"""What the dispatcher needs from a scheduler, and calling a scheduler's commands, which may fail at any time."""

import os
import re
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from subtools.errors import UserError
from subtools.files import read_text
from subtools.jobs.config import QueueConfig, option_name
from subtools.jobs.request import Request

COMMAND_SECONDS = 60
RETRY_SECONDS = (1, 2, 4, 8)
UNREACHABLE = re.compile(
    r"qmaster|gdi request|commlib|unable to contact|connection (refused|reset)|timed out|temporarily|zero bytes", re.I
)


class State(NamedTuple):
    # "unrecorded": gone, and the scheduler's records lack it. "untraceable": gone, and there are no records to ask.
    kind: Literal["waiting", "running", "succeeded", "failed", "unrecorded", "untraceable"]
    why: str = ""


class CommandError(UserError):
    """A scheduler's command failed, which says nothing about the jobs."""


def call(*command: str) -> str:
    # SQUEUE_USERS and the like would hide jobs. In a session of its own, Ctrl-C cannot cut a submission short.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
            env=environment, timeout=COMMAND_SECONDS, start_new_session=True,
        )  # fmt: skip
    except FileNotFoundError:
        raise CommandError(f"{command[0]} is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise CommandError(f"{command[0]} timed out") from None
    if result.returncode:
        said = "; ".join((result.stderr + result.stdout).strip().splitlines()[-4:])
        raise CommandError(said or f"{command[0]} exited with status {result.returncode}")
    return result.stdout


class Scheduler(ABC):
    """One request's dealings with a scheduler."""

    CONFIG: ClassVar[Path]
    DEFAULT_CONFIG: ClassVar[str]  # Used if that file is not there.
    JOB_VARIABLE: ClassVar[str]  # Holds the number of a job in an array.
    CANCEL: ClassVar[str]

    def __init__(self, request: Request) -> None:
        self.request = request
        given = {option_name(flag): " ".join(values) for flag, *values in request.options if flag.startswith("--")}
        path = Path(given.get("config", self.CONFIG))
        if given.pop("config", None) or path.exists():
            self.config = QueueConfig.parse(read_text(path), str(path))
        else:
            self.config = QueueConfig.parse(self.DEFAULT_CONFIG, f"the default for {path}")
        given.pop("max_jobs_run", None)  # Both schedulers have their own word for it, which needs no config.
        self.options = {name: value for name, value in self.config.defaults.items() if name not in given} | given

    def arguments(self) -> list[str]:
        """The request's options in the scheduler's own words. Those with one dash are that already."""
        options = sorted(self.options.items(), key=lambda one: one[0] == "partition")  # Last, it beats the GPUs' one.
        translated = [word for name, value in options for word in self.config.translate(name, value)]
        raw = [option for option in self.request.options if not option[0].startswith("--") and option[0] != "-sync"]
        return translated + [word for option in raw for word in option]

    @abstractmethod
    def submission(self) -> list[str]:
        """The command that submits a script and prints the id of its array."""

    @abstractmethod
    def states(self, array: str, jobs: Collection[int]) -> dict[int, State]: ...

    def cancel(self, array: str) -> None:
        for pause in (*RETRY_SECONDS, 0):
            try:
                call(self.CANCEL, array)
                return
            except CommandError as error:
                if re.search("does not exist|Invalid job id", str(error)):
                    return
                time.sleep(pause)
        raise UserError(f"could not cancel the jobs; run `{self.CANCEL} {array}`")

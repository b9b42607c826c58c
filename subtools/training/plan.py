"""How a run is spread over processes and machines. A resumed run may be spread in another way."""

import os
from dataclasses import dataclass
from typing import Literal, Self

from subtools.errors import UserError
from subtools.inference.devices import Devices
from subtools.options import Options
from subtools.training.config import TrainingConfig
from subtools.training.rank_table import RankTable

Solution = Literal["ddp", "horovod"]
NO_HOROVOD = "Horovod is not installed for this torch; utils/install_horovod.sh builds and installs it"

# The variables in which a launcher gives a process its rank, the number of ranks, and its rank on the machine.
LAUNCHERS: dict[tuple[str, str, str], Solution] = {
    ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK"): "horovod",
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"): "ddp",
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"): "horovod",
}


class Plan(Options):
    devices: Devices = Devices()  # Of each machine.
    machines: int = 1
    table: RankTable | None = None
    solution: Solution = "ddp"
    port: int = 0  # Any free one.
    start_timeout: int = 600
    hang_timeout: int = 600

    @property
    def ranks(self) -> int:
        return self.table.size if self.table else self.machines * self.devices.count


def check_ranks(training: TrainingConfig, ranks: int, on_cpu: bool) -> None:
    if training.batch_size < (least := 2 * ranks * training.accumulation):
        raise UserError(
            f"training.batch_size must be at least {least} for {ranks} ranks, since it is shared among them"
        )
    if training.sync_batch_norm and ranks > 1 and on_cpu:
        raise UserError("training.sync_batch_norm needs GPUs, and these ranks would be on the CPU")


@dataclass(frozen=True)
class Place:
    """One process's place in a run."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"  # As torch names it.
    master: tuple[str, int] | None = None  # Where the ranks meet, unless the environment says.
    listener: int | None = None  # A socket that is bound there already.


@dataclass(frozen=True)
class Launched:
    """What the user's own torchrun or horovodrun has made of this process."""

    solution: Solution
    rank: int
    size: int
    local_rank: int

    @classmethod
    def detect(cls) -> Self | None:
        for names, solution in LAUNCHERS.items():
            if all(os.environ.get(name, "").isdecimal() for name in names):
                return cls(solution, *(int(os.environ[name]) for name in names))
        return None

    def place(self, devices: Devices) -> Place:
        if 0 < len(devices.gpu_ids) <= self.local_rank:
            raise UserError("--gpu-id names fewer GPUs than the launcher has started ranks on this machine")
        has_gpus = devices.check(self.local_rank + 1)
        gpu = (devices.gpu_ids or range(self.size))[self.local_rank]
        return Place(self.rank, self.size, f"cuda:{gpu}" if has_gpus else "cpu")

"""Ascend's HCCL rank table (version 1), which lists servers, and on each of them devices with their ranks."""

import importlib.util
import ipaddress
import logging
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from subtools.errors import UserError
from subtools.files import read_json
from subtools.options import Options
from subtools.training.addresses import is_own

DEFAULT_PORT = 29500  # Servers that are started one by one cannot agree on a free one.

logger = logging.getLogger(__name__)


class _Section(Options):
    model_config = ConfigDict(extra="ignore")  # The rest is for HCCL.


class Device(_Section):
    device_id: int = Field(ge=0)
    rank_id: int


class Server(_Section):
    server_id: str
    host_ip: str = ""
    host_nic_ip: str = ""  # Often "reserve".
    device: tuple[Device, ...] = Field(min_length=1)

    @property
    def address(self) -> str:
        for given in (self.host_ip, self.host_nic_ip):
            with suppress(ValueError):
                return str(ipaddress.ip_address(given))
        return self.server_id


class RankTable(_Section):
    status: str = "completed"
    server_list: tuple[Server, ...] = Field(min_length=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_json(path), path)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.status != "completed":
            raise ValueError(f"its status is {self.status!r}, and not yet 'completed'")
        ranks = sorted(device.rank_id for server in self.server_list for device in server.device)
        if ranks != list(range(len(ranks))):
            raise ValueError(f"each rank_id from 0 to {len(ranks) - 1} must come once, but they are {ranks}")
        for server in self.server_list:
            if len({device.device_id for device in server.device}) < len(server.device):
                raise ValueError(f"server {server.server_id} has a device_id twice")
        return self

    @property
    def size(self) -> int:
        return sum(len(server.device) for server in self.server_list)

    @property
    def is_spread(self) -> bool:
        return len(self.server_list) > 1

    @property
    def master(self) -> str:
        """The address of the server that has rank 0."""
        return next(server.address for server in self.server_list for one in server.device if one.rank_id == 0)

    def here(self) -> dict[int, int]:
        """This machine's ranks, each with its device."""
        servers = [server for server in self.server_list if not self.is_spread or is_own(server.address)]
        if not servers:
            addresses = ", ".join(server.address for server in self.server_list)
            raise UserError(f"--rank-table: this machine has none of the servers' addresses ({addresses})")
        return {device.rank_id: device.device_id for server in servers for device in server.device}


def has_npus() -> bool:
    if importlib.util.find_spec("torch_npu"):
        return True
    if any(Path("/dev").glob("davinci[0-9]*")):
        raise UserError("--rank-table: training on Ascend needs torch_npu, in the version that matches torch")
    logger.warning("this machine has neither Ascend devices nor torch_npu, so the table's ranks run on the CPU")
    return False

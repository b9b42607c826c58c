"""This machine's IPv4 addresses, and listening on one of them."""

import fcntl
import os
import socket
from contextlib import suppress

from subtools.errors import UserError

LOOPBACK = "127.0.0.1"
SIOCGIFADDR = 0x8915


def interfaces() -> dict[str, str]:
    """The name of the interface for each address, with loopback last."""
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                answer = fcntl.ioctl(probe, SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                found[socket.inet_ntoa(answer[20:24])] = name
    return dict(sorted(found.items(), key=lambda item: item[0] == LOOPBACK))


def is_own(address: str) -> bool:
    with suppress(OSError), socket.socket() as probe:
        probe.bind((address, 0))
        return True
    return False


def listen(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), backlog=socket.SOMAXCONN)
    except OSError as error:
        raise UserError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; choose another --port"
        ) from None


def use_interface_to(master: str) -> None:
    """Gloo and NCCL would go by the host's name, which may stand for loopback or for some other network."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((master, 1))  # Only looks the route up.
        name = interfaces().get(probe.getsockname()[0])
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if name and (master == LOOPBACK or variable not in os.environ):
            os.environ[variable] = name

"""How machines that a scheduler chose find each other.

The first writes all its addresses to the attempt's folder. The others try them in turn, so the ranks end up with
one that is known to work. Each attempt has its own folder and password, so no job joins the wrong one.
"""

import json
import os
import socket
import time
from contextlib import ExitStack, suppress

from subtools.errors import UserError
from subtools.files import read_json, write_json
from subtools.jobs import nfs
from subtools.training.addresses import LOOPBACK, interfaces, listen
from subtools.training.attempt import Attempt
from subtools.training.plan import Plan

PAUSE, ANSWER_SECONDS = 0.2, 3


class Rendezvous:
    def __init__(self, attempt: Attempt, plan: Plan, machine: int) -> None:
        self.attempt, self.plan, self.machine = attempt, plan, machine
        self.deadline = time.monotonic() + plan.start_timeout
        self.invitation = attempt.folder / "invitation.json"
        (attempt.folder / f"started.{machine}").touch()

    def host(self) -> socket.socket:
        """Wait for the other machines, tell them where the ranks meet, and return the socket that listens there."""
        password = os.urandom(16).hex()
        guests: dict[str, socket.socket] = {}
        with ExitStack() as stack:
            with listen("", self.plan.port) as door:
                door.settimeout(PAUSE)
                port = door.getsockname()[1]
                write_json(self.invitation, {"addresses": list(interfaces()), "port": port, "password": password})
                while len(guests) < self.plan.machines - 1:
                    self._check()
                    with suppress(OSError, ValueError):
                        guest = stack.enter_context(door.accept()[0])
                        guest.settimeout(ANSWER_SECONDS)
                        said, machine = _line(guest).split()
                        if said == password:
                            guest.sendall(b"welcome\n")
                            guests[machine] = guest
            remote = [one.getsockname()[0] for one in guests.values() if one.getsockname()[0] != one.getpeername()[0]]
            listener = listen([*remote, LOOPBACK][0], self.plan.port)
            for guest in guests.values():
                guest.sendall(f"{json.dumps(listener.getsockname())}\n".encode())
            return listener

    def visit(self) -> tuple[str, int]:
        """Call on the first machine, and learn from it where the ranks meet."""
        while not (host := self._call()):
            self._check()
            time.sleep(PAUSE)
        with host:
            while True:
                try:
                    address, port = json.loads(_line(host))
                    return address, port
                except TimeoutError:
                    self._check()
                except (OSError, ValueError):
                    raise UserError(self.attempt.cause() or "machine 1 left before all had started") from None

    def _call(self) -> socket.socket | None:
        if not self.invitation.exists():
            nfs.refresh(self.attempt.folder)
            return None
        invitation = read_json(self.invitation)
        for address in invitation["addresses"]:
            with suppress(OSError, ValueError), ExitStack() as stack:
                host = stack.enter_context(socket.create_connection((address, invitation["port"]), ANSWER_SECONDS))
                host.sendall(f"{invitation['password']} {self.machine}\n".encode())
                if _line(host) == "welcome":
                    stack.pop_all()
                    return host
        return None

    def _check(self) -> None:
        if cause := self.attempt.cause():
            raise UserError(cause)
        if time.monotonic() > self.deadline:
            machines = range(1, self.plan.machines + 1)
            absent = [str(machine) for machine in machines if not (self.attempt.folder / f"started.{machine}").exists()]
            what = f"machine {', '.join(absent)} did not start" if absent else "not all machines could reach machine 1"
            raise UserError(f"{what} within {self.plan.start_timeout} s (--start-timeout), so the others gave up")


def _line(connection: socket.socket) -> str:
    with connection.makefile("rb", buffering=0) as file:
        return file.readline(200).decode().strip()

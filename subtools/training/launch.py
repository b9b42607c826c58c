"""Starting this machine's ranks, and seeing that they end together.

They are forks of this process, so torch is imported once however many there are.
"""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from subtools.errors import UserError, describe
from subtools.jobs.processes import end_with_parent, on_stop
from subtools.training import addresses, groups, rank_table
from subtools.training.plan import Place
from subtools.training.rendezvous import Rendezvous
from subtools.training.run import Run

FORK = multiprocessing.get_context("fork")


def as_only_rank_here(run: Run, place: Place) -> None:
    terminal = os.fdopen(os.dup(2), "w")  # The rank's log may take the place of sys.stderr.
    with terminal:
        run.as_rank(place, lambda cause: print(f"subtools: error: {cause}", file=terminal, flush=True))


def on_this_machine(run: Run, machine: int = 1) -> None:
    plan = run.plan
    if plan.ranks == 1:
        return as_only_rank_here(run, Place(device=_devices(run, machine)[0]))
    with ExitStack() as stack:
        if plan.solution == "horovod":
            return _with_horovod(run, _devices(run, machine))
        listener = None
        if plan.table and plan.table.is_spread:
            master = (plan.table.master, plan.port or rank_table.DEFAULT_PORT)
            listener = addresses.listen(*master) if 0 in plan.table.here() else None
        elif plan.machines > 1 and run.attempt:
            rendezvous = Rendezvous(run.attempt, plan, machine)
            master = (listener := rendezvous.host()).getsockname() if machine == 1 else rendezvous.visit()
        else:
            master = (listener := addresses.listen(addresses.LOOPBACK, plan.port)).getsockname()
        descriptor = stack.enter_context(listener).fileno() if listener else None
        addresses.use_interface_to(master[0])
        places = [
            Place(rank, plan.ranks, device, master, descriptor) for rank, device in _devices(run, machine).items()
        ]
        return _supervise(run, places)


def _devices(run: Run, machine: int) -> dict[int, str]:
    """This machine's ranks, each with its device."""
    if table := run.plan.table:
        on_npus = rank_table.has_npus()
        return {rank: f"npu:{npu}" if on_npus else "cpu" for rank, npu in table.here().items()}
    gpus = run.plan.devices.pick(run.plan.devices.count)
    return {rank: "cpu" if gpu is None else f"cuda:{gpu}" for rank, gpu in enumerate(gpus, (machine - 1) * len(gpus))}


def _with_horovod(run: Run, devices: dict[int, str]) -> None:
    """As horovodrun would, but with its server on loopback, and on the port that was asked for."""
    groups.import_horovod()
    from horovod.runner.common.util.hosts import get_host_assignments, parse_hosts
    from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    with addresses.listen(addresses.LOOPBACK, run.plan.port) as reserved:
        address = reserved.getsockname()
    slots = get_host_assignments(parse_hosts(f"localhost:{len(devices)}"), len(devices))
    shared = create_run_env_vars(addresses.LOOPBACK, ["lo"], str(address[1]))
    with RendezvousHTTPServer(address, RendezvousHandler, verbose=0) as server:
        server.init(slots)
        _supervise(
            run,
            [Place(rank, len(devices), device) for rank, device in devices.items()],
            [shared | create_slot_env_vars(slot) for slot in slots],
            threading.Thread(target=server.serve_forever, daemon=True).start,
        )
        server.shutdown()


def _supervise(
    run: Run,
    places: list[Place],
    environments: list[dict[str, str]] | None = None,
    once_started: Callable[[], object] = lambda: None,
) -> None:
    causes = FORK.SimpleQueue()
    running: dict[int, tuple[int, BaseProcess]] = {}

    def pass_on(number: int) -> None:
        for _, process in running.values():
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    try:
        for place, environment in zip(places, environments or [{}] * len(places)):
            process: BaseProcess = FORK.Process(target=_be_rank, args=(run, place, environment, causes.put))
            process.start()
            running[process.sentinel] = (place.rank, process)
        once_started()
        with on_stop(pass_on):
            while running:
                rank, process = running.pop(next(iter(running.keys() & wait(list(running)))))
                process.join()
                if (status := process.exitcode or 0) > 128:  # It was asked to stop, and all have saved what they could.
                    raise SystemExit(status)
                if status:
                    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
                    cause = f"rank {rank} {how}; see log/rank{rank}.log" if causes.empty() else causes.get()
                    raise UserError(run.attempt.fail(cause) if run.attempt else cause)
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


def _be_rank(run: Run, place: Place, environment: dict[str, str], report: Callable[[str], object]) -> None:
    end_with_parent(signal.SIGKILL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # One Ctrl-C comes from the terminal and from the parent.
        signal.signal(signal.SIGINT, lambda number, _: sys.exit(128 + number))
    faulthandler.enable(2)
    os.environ.update(environment)
    try:
        run.as_rank(place, report)
    except (UserError, OSError) as error:
        report(describe(error))
        sys.exit(1)

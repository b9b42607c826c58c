"""What child processes share, whether they are jobs or the ranks of a training run."""

import ctypes
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PR_SET_PDEATHSIG = 1
# Ctrl-C, an order to end, and the warnings that Slurm and Grid Engine send before a limit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


def as_in_shell(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def end_with_parent(how: signal.Signals) -> None:
    """Have the kernel send this process a signal when its parent ends, however that ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, how)


@contextmanager
def on_stop(handle: Callable[[int], object]) -> Iterator[None]:
    """Call `handle(number)` on each of the STOP_SIGNALS that is not being ignored.

    A second Ctrl-C interrupts, where one would have done so before.
    """
    interrupts = signal.getsignal(signal.SIGINT) is signal.default_int_handler

    def handler(number: int, _: object) -> None:
        if number == signal.SIGINT and interrupts:
            signal.signal(number, signal.default_int_handler)
        handle(number)

    before = {one: signal.signal(one, handler) for one in STOP_SIGNALS if signal.getsignal(one) != signal.SIG_IGN}
    try:
        yield
    finally:
        for one, previous in before.items():
            signal.signal(one, previous)

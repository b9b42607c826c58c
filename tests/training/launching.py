"""Training in processes of its own. They are forked from a server, so that torch is imported only once."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import wait_until

from subtools import cli

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["pytest", "hypothesis", "onnxscript.optimizer", "torch._dynamo", "subtools.cli.train", "subtools.training.launch"]
)


class Started:
    """`main()`, by default the subtools command, in a session of its own."""

    def __init__(self, arguments, main=cli.main, **environment):
        descriptor, self._output = tempfile.mkstemp(".output", dir=".")
        os.close(descriptor)
        settings = ([*map(str, arguments)], os.environ | environment, self._output)
        self.process = SERVER.Process(target=_be_process, args=(main, *settings))
        self.process.start()
        self.pid = self.process.pid

    def finish(self, status=0):
        """Its output, once it has ended and left no process behind."""
        self.process.join(200)
        self.process.kill()
        said = Path(self._output).read_text()
        assert self.process.exitcode == status, said
        wait_until(lambda: set(subprocess.getoutput(f"ps -o state= -s {self.pid}").split()) <= {"Z"}, 10)
        return said


def program():
    """A `main` that becomes the program which its arguments name."""
    os.execv(sys.argv[1], sys.argv[1:])


def _be_process(main, arguments, environment, output):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Path(output).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(environment)
    sys.argv[1:] = arguments
    main()

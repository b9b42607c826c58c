"""Real schedulers and a two-machine network, each in namespaces of its own that end with the tests."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import unavailable
from helpers import ROOT

NEEDS = {
    "sge": ("sge_qmaster", "sge_execd", "qsub"),
    "slurm": ("slurmctld", "slurmd", "sbatch", "munged"),
    "network": (),
}
NAMESPACES = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Sandbox:
    def __init__(self, kind, pid):
        self.kind, self._pid = kind, pid
        self.dispatcher = {"sge": "queue.pl", "slurm": "slurm.pl"}.get(kind)

    def start(self, line, **environment):
        """Start a line of bash inside, in this folder, with utils/ on PATH."""
        enter = ["nsenter", f"--target={self._pid}", "--net", "--mount", "--pid", f"--wdns={Path.cwd()}"]
        clean = {name: value for name, value in os.environ.items() if not name.startswith(("SGE_", "SLURM_"))}
        return subprocess.Popen(
            [*enter, "env", "--default-signal", "bash", "-c", line],
            env=clean | {"PATH": f"{Path.cwd()}/bin:{os.environ['PATH']}:{ROOT}/utils"} | environment,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
        )  # fmt: skip

    def run(self, line, status=0, **environment):
        process = self.start(line, **environment)
        said = process.communicate(timeout=600)[0]
        assert process.returncode == status, said
        return said

    def queue(self):
        """What the scheduler has of running and waiting jobs."""
        return self.run("qstat" if self.kind == "sge" else "squeue --noheader")


@contextmanager
def sandbox(kind, tmp_path_factory):
    if missing := [program for program in ("ip", "nsenter", *NEEDS[kind]) if not shutil.which(program)]:
        unavailable(f"needs {missing[0]}; .ci/run names Debian's packages")
    if subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        unavailable("needs root, to make namespaces")
    command = [*NAMESPACES, Path(__file__).with_name("sandbox.sh"), kind]
    with (tmp_path_factory.mktemp(kind) / "log").open("w") as log:
        holder = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env={"PATH": os.defpath}
        )
        with holder:
            assert holder.stdout.readline() == b"ready\n", Path(log.name).read_text()
            yield Sandbox(kind, int(subprocess.check_output(["pgrep", "--parent", str(holder.pid)])))


@pytest.fixture(scope="module", params=["sge", "slurm"])
def cluster(request, tmp_path_factory):
    with sandbox(request.param, tmp_path_factory) as started:
        yield started


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with sandbox("network", tmp_path_factory) as started:
        yield started

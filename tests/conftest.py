import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tiny
from helpers import ROOT, make_data, subtools
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Test processes already fill the cores.


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def kaldi():
    """Runs a line of bash with Kaldi's binaries on PATH, and returns its output."""
    path = os.pathsep.join([os.environ["PATH"], *filter(None, [os.environ.get("KALDI_BIN")])])
    if not shutil.which("compute-mfcc-feats", path=path):
        unavailable("needs Kaldi's binaries: put them on PATH, or set KALDI_BIN")

    def run(line):
        command = ["bash", "-e", "-o", "pipefail", "-c", line]
        result = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="session")
def corpora():
    folder = Path(os.environ.get("SUBTOOLS_CORPORA", ROOT / "corpora")).absolute()
    if not (folder / "speechocean762").is_dir():
        unavailable("needs real speech: set SUBTOOLS_CORPORA to a folder that holds speechocean762/")
    return folder


@pytest.fixture(params=["ddp", "horovod"])
def solution(request):
    if request.param == "horovod" and not importlib.util.find_spec("horovod"):
        unavailable("needs Horovod: run utils/install_horovod.sh")
    return request.param


@pytest.fixture
def data(tmp_path):
    """Three speakers with two short utterances each."""
    return make_data(tmp_path / "data")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with tiny.yaml, data/ and exp/, to be left as it is."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "tiny.yaml").write_text(tiny.SPEAKER)
    subtools("train", folder / "tiny.yaml", make_data(folder / "data", speakers=4, takes=4), folder / "exp")
    return folder


@pytest.fixture(scope="session")
def recogniser(tmp_path_factory):
    """A folder with tiny.yaml, train/, test/, lang/ and exp/, to be left as it is."""
    folder = tmp_path_factory.mktemp("recogniser")
    tiny.whistled(folder / "train", speakers=8, takes=6, seed=0)
    tiny.whistled(folder / "test", speakers=3, takes=3, seed=1)
    (folder / "tiny.yaml").write_text(tiny.ASR.format(lang=folder / "lang"))
    subtools("asr", "lang", folder / "lang", "--text", folder / "train/text")
    subtools("asr", "lm", folder / "train/text", folder / "lm.arpa")
    subtools("train", folder / "tiny.yaml", folder / "train", folder / "exp")
    subtools("asr", "graph", folder / "exp/model", folder / "lang", folder / "lm.arpa")
    return folder

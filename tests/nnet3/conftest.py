import shutil
import sys
from pathlib import Path

import kaldi_networks
import pytest
from helpers import ROOT, script, subtools


@pytest.fixture(scope="session")
def an4(corpora):
    """Kaldi's own model, with chain/, conf/, extractor/ and graph/."""
    return corpora / "kaldi-an4"


@pytest.fixture
def copy(an4, tmp_path):
    return shutil.copytree(an4, tmp_path / "kaldi")


@pytest.fixture(scope="session")
def import_an4(an4):
    """The command line for a folder like that."""

    def arguments(folder=an4, out="model"):
        flags = ["--mfcc-config", folder / "conf/mfcc_hires.conf", "--ivector-extractor", folder / "extractor"]
        return "model", "import-kaldi", folder / "chain/final.mdl", out, *flags, "--graph", folder / "graph"

    return arguments


@pytest.fixture(scope="session")
def imported(import_an4, tmp_path_factory):
    subtools(*import_an4(out=(model := tmp_path_factory.mktemp("imported"))))
    return model


@pytest.fixture(scope="session")
def an4_data(corpora, tmp_path_factory):
    """With train/, dev/, test/ and local/."""
    folder = tmp_path_factory.mktemp("an4")
    script(sys.executable, ROOT / "egs/an4/local/prepare_data.py", corpora / "an4", folder)
    return folder


@pytest.fixture
def network(kaldi):
    """Makes final.raw from config lines, and mfcc.conf for 13 dimensions."""

    def make(config):
        Path("mfcc.conf").write_text("--dither=0\n")
        kaldi_networks.initialise(config, Path("final.raw"), kaldi)
        return "model", "import-kaldi", "final.raw", "model", "--mfcc-config", "mfcc.conf"

    return make

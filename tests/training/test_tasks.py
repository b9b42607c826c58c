"""Both real tasks on two ranks. One process that cuts each batch in two gives batch norm the same parts."""

from contextlib import chdir
from pathlib import Path

import pytest
import tiny
from helpers import make_data, subtools
from safetensors.torch import load_file
from torch.testing import assert_close
from training.launching import Started

# AdamW would blow up the rounding in gradients that batch norm makes zero.
SETTINGS = ["training.epochs=2", "training.precision=fp32", "optimizer={name: sgd, learning_rate: 0.002}"]


def train(folder, *options):
    settings = [f"--set={setting}" for setting in SETTINGS]
    said = Started(["train", *settings, *options, folder / "tiny.yaml", folder / "data", "exp"]).finish()
    assert "Warning" not in said
    weights = load_file("exp/model/weights.safetensors")
    return {name: value for name, value in weights.items() if "running" not in name and value.is_floating_point()}


@pytest.fixture(scope="module", params=["speaker", "asr"])
def task(request, tmp_path_factory):
    """A folder with tiny.yaml and data/, and the weights that one process gives."""
    with chdir(folder := tmp_path_factory.mktemp(request.param)):
        if request.param == "speaker":
            make_data(folder / "data", speakers=4, takes=4)
            Path("tiny.yaml").write_text(tiny.SPEAKER)
        else:
            tiny.whistled(folder / "data", speakers=6, takes=4, seed=0)
            subtools("asr", "lang", "lang", "--text", "data/text")
            Path("tiny.yaml").write_text(tiny.ASR.format(lang=folder / "lang"))
        return folder, train(folder, "--set=training.accumulation=2")


def test_two_ranks_give_the_weights_of_one_process(task, solution):
    folder, expected = task
    assert_close(train(folder, "--nproc=2", f"--multi-gpu-solution={solution}"), expected, rtol=1e-4, atol=1e-5)
    assert f"rank 1 of 2 through {solution}" in Path("exp/log/rank1.log").read_text()

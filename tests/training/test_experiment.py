"""A run stays the same run when a release adds config keys, or takes some away."""

import functools
import json
import operator
from pathlib import Path

import pytest
from helpers import ROOT

from subtools.cli.tasks import read_config
from subtools.errors import UserError
from subtools.training.experiment import Experiment

CONFIG, DATA = ROOT / "egs/demo/conf/xvector.yaml", {"examples": 7}


def unfinished_run(overrides, without):
    experiment = Experiment(Path("exp"))
    experiment.claim(read_config(CONFIG, overrides), DATA, restart=False)
    experiment.checkpoints.mkdir()
    (experiment.checkpoints / "step_1.pt").touch()
    stored = json.loads(Path("exp/run.json").read_text())
    del functools.reduce(operator.getitem, without[:-1], stored)[without[-1]]
    stored["optimizer"]["withdrawn"] = 3
    Path("exp/run.json").write_text(json.dumps(stored))
    return experiment


@pytest.mark.parametrize(
    "key", [["seed"], ["optimizer", "momentum"], ["network", "layers", 0, "residual"], ["schedule"]]
)
def test_a_new_key_at_its_default_is_no_change(key):
    experiment, config = unfinished_run(["schedule={}"], without=key), read_config(CONFIG, ["schedule={}"])
    assert experiment.is_claimed(config, DATA)
    assert not experiment.is_claimed(config, {"examples": 8})
    experiment.claim(config, DATA, restart=False)
    assert (experiment.checkpoints / "step_1.pt").exists()


def test_a_new_key_with_another_value_is_a_change():
    experiment = unfinished_run([], without=["optimizer", "momentum"])
    with pytest.raises(UserError, match=r"optimizer\.momentum: 0\.9 -> 0\.5$"):
        experiment.claim(read_config(CONFIG, ["optimizer.momentum=0.5"]), DATA, restart=False)

import json
import os
import pty
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, arrays, make_data, refused, snapshot, subtools, table, wait_until
from hypothesis import given
from hypothesis import strategies as st

from subtools.files import locked
from subtools.jobs.dispatch import Jobs
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import prepare
from subtools.speaker.sampler import Sampler


@pytest.fixture
def train(trained):
    return ["train", trained / "tiny.yaml", trained / "data", "exp"]


def weights(exp):
    return Path(exp, "model/weights.safetensors").read_bytes()


def test_lists_hold_out_every_speed_of_an_utterance(trained):
    train, valid = table(trained / "data/lists/train"), table(trained / "data/lists/valid")
    assert (len(train), len(valid), len(train | valid)) == (13, 3, 16)
    examples = prepare(SpeakerConfig.read(trained / "tiny.yaml"), trained / "data", Jobs(1))
    used = [examples[number] for number in np.flatnonzero(examples.training_frames())]
    assert {example.utt: examples.speakers[example.label] for example in used} == {
        prefix + utt: prefix + speaker for utt, speaker in train.items() for prefix in ("", "sp0.9-")
    }
    assert [examples[number].utt for number in examples.natural(held_out=True)] == list(valid)


def test_kill_and_resume_on_a_terminal(train):
    longer = [*map(str, train[:-1]), "--set=training.epochs=60", "--omp-num-threads=1"]
    subtools(*longer, "unbroken")
    command = [sys.executable, "-m", "subtools", *longer, "exp"]
    with subprocess.Popen(command) as process:
        wait_until(lambda: list(Path("exp").glob("checkpoints/step_*.pt")))
        process.kill()
    assert not Path("exp/model").exists()
    assert "training.epochs: 60.0 -> 10.0" in refused(*train)

    terminal, its_other_end = pty.openpty()
    with subprocess.Popen(command, stderr=its_other_end, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(its_other_end)
        shown = subprocess.run(["cat"], stdin=terminal, capture_output=True).stdout.decode()
    assert process.returncode == 0
    assert weights("exp") == weights("unbroken")
    log = Path("exp/log/rank0.log").read_text()
    assert "━" in shown and "left" in shown and "train: loss" not in shown
    assert "training for" in log and "resuming after step" in log and "train: loss" in log and "\x1b" not in log


def test_a_finished_run_is_kept(trained, train):
    shutil.copytree(trained / "exp", "exp")
    subtools("speaker", "embed", "exp/model", trained / "data", "exp/xvectors_train")
    Path("exp/notes.txt").write_text("mine")
    assert "finished already" in subtools(*train, "--set", "monitor.log_every=7")
    assert "no such GPU" in refused(*train, "--set", "seed=1", "--gpu-id", 99)
    assert not Path("exp.1").exists()

    report = subtools(
        *train, "--set", "head.type=softmax", "--set", "head.hidden=[12]", "--set", "training.accumulation=2"
    )
    assert "head.type: aam -> softmax" in report
    assert weights("exp.1") == weights(trained / "exp") != weights("exp")
    assert len(arrays("exp.1/xvectors_train/xvector.scp")) == 16
    assert Path("exp/notes.txt").exists()
    assert "another model" in refused("speaker", "backend", "exp/model", trained / "data", "exp.1/xvectors_train")
    losses = [
        json.loads(line)["loss"] for line in Path("exp/metrics.jsonl").read_text().splitlines() if "train" in line
    ]
    assert losses[-1] < losses[0]


def test_other_data_is_another_run_and_can_be_submitted(trained):
    shutil.copytree(trained / "exp", "exp")
    data = make_data(Path("my data").absolute(), speakers=4, takes=4, seconds=1.1)
    said = subtools("train", "--cmd", f"'{ROOT}/utils/run.pl' --gpu 1", trained / "tiny.yaml", data, "exp")
    assert "data.contents" in said and "train: loss" in Path("exp/log/train.1.log").read_text()
    assert weights("exp.1") != weights("exp")


def test_a_folder_in_use(train):
    with locked(Path("exp/.lock")):
        assert "another run is training here" in refused(*train)
    assert list(snapshot("exp")) == [".lock"]


@given(lengths=st.lists(st.integers(0, 500), min_size=1, max_size=20).filter(any), seed=st.integers(0, 9))
def test_each_epoch_covers_each_example_by_its_length(lengths, seed):
    sampler = Sampler(np.array(lengths), 100, seed)
    second = sampler.draw(sampler.epoch_size, sampler.epoch_size)
    expected = {example: max(1, round(frames / 100)) for example, frames in enumerate(lengths) if frames}
    assert Counter(chunk.example for chunk in second) == expected
    assert all(0 <= start <= max(0, lengths[example] - length) for example, start, length in second)
    sampler.draw(0, 1)
    assert sampler.draw(sampler.epoch_size, sampler.epoch_size) == second

"""Each way to a model: other networks, the user's own, an earlier model, and checkpoints."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from helpers import RATE, ROOT, arrays, assert_same_arrays, refused, relative_rms, subtools, table, voice, write

from subtools.inference.engines import OnnxEngine
from subtools.inference.torch_engine import TorchEngine
from subtools.jobs.dispatch import Jobs
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import prepare
from subtools.speaker.model import SpeakerModel
from subtools.speaker.task import SpeakerTask

MANUAL = (ROOT / "docs/architecture.md").read_text().partition("## Adding a network")[2]
OWN_CODE, OWN_CONFIG = (re.search(rf"```{kind}\n(.*?)```", MANUAL, re.S)[1] for kind in ("python", "yaml"))
OWN = OWN_CONFIG.replace("network: ", "network=", 1)


@pytest.fixture
def train(trained):
    return ["train", trained / "tiny.yaml", trained / "data", "exp"]


@pytest.fixture
def own_module(monkeypatch):
    Path("my_networks.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(Path().absolute())
    yield Path("my_networks.py")
    sys.modules.pop("my_networks", None)


def weights(model):
    return safetensors.torch.load_file(Path(model, "weights.safetensors"))


@pytest.mark.parametrize(
    "network",
    [
        "network={name: ecapa, channels: 16, dilations: [2], pooled_dim: 24, bottleneck: 8, embedding_dim: 8}",
        "network={name: resnet, channels: 4, blocks: [1, 1], embedding_dim: 8}",
        OWN,
    ],
    ids=["ecapa", "resnet", "own"],
)
def test_a_network_trains_on_noisy_audio_and_all_engines_agree(train, own_module, network):
    Path("noise").mkdir()
    soundfile.write("noise/a.wav", voice(1, 333), RATE)
    overrides = [network, "training.epochs=2", "augment.noise=noise", "spec_augment={}", "head.sub_centres=2"]
    assert "data_wait" in subtools(*train, *(f"--set={override}" for override in overrides))
    model = SpeakerModel.read(Path("exp/model"))
    inputs = [np.random.default_rng(0).standard_normal((frames, 20), np.float32) for frames in (5, 77, 300)]
    expected = TorchEngine(model, torch.device("cpu"), bf16=False)(inputs)
    assert relative_rms(OnnxEngine(model, 1)(inputs), expected) < 1e-4
    assert relative_rms(OnnxEngine(model, 1, int8=True)(inputs), expected) < 0.05
    own_module.unlink()
    sys.modules.pop("my_networks", None)
    subtools("speaker", "embed", "exp/model", train[2], "out")
    assert len(arrays("out/xvector.scp")) == 16


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Convolutional", "class Other", "has no attribute 'Convolutional'; install it"),
        ("(nn.Module)", "", "not a subclass of torch.nn.Module"),
        (", channels)", ")", "unexpected keyword argument 'channels'"),
        ("channels, embedding_dim", "channels, 3", "it gives shape (3, 3)"),
        ("kernel_size=5", "kernel_size=9", "on 5 frames and more (see network.context) failed"),
        ("else lengths - 4", "else None", "padding changes its embeddings"),
        (
            "self.embedding(",
            "(lengths[:, None] if lengths is not None else len(frames[0])) * self.embedding(",
            "one length",
        ),
    ],
)
def test_a_faulty_module_is_refused_before_training(train, own_module, old, new, message):
    assert old in OWN_CODE
    own_module.write_text(OWN_CODE.replace(old, new))
    assert message in refused(*train, "--set", OWN)
    assert not Path("exp/metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("network={name: ecapa_tdnn}", "network.name: expected xvector, ecapa, resnet, or an import path"),
        ("network={name: ecapa, chanels: 8}", "unknown key network.chanels; did you mean channels?"),
        ("network={name: ecapa, channels: 20}", "multiple of 8"),
        ("network=ecapa", "network is 'ecapa'"),
        ("network.layers=extnded", "one of standard, extended, factorised"),
        ("augment.noise_snr=[9, 1]", "noise_snr must be [lowest, highest]"),
        ("start_from=nowhere", "start_from: nowhere: not a model directory"),
    ],
)
def test_mistakes_in_the_config(train, override, message):
    assert message in refused(*train, "--set", override)


def test_factorised_layers_stay_semi_orthogonal(train):
    subtools(*train, "--set", "network.layers.1.bottleneck=4")
    values = torch.linalg.svdvals(weights("exp/model")["network.layers.1.linear.weight"])
    assert values.max() / values.min() < 1.02


def started(trained, data, *overrides):
    config = SpeakerConfig.read(trained / "tiny.yaml", [f"start_from={trained}/exp/model", *overrides])
    task = SpeakerTask(config, prepare(config, data, Jobs(1)))
    return task.model.state_dict(), task.examples.speakers


def test_head_rows_follow_the_speakers_names(trained, model):
    write("data/wav.scp", table(trained / "data/wav.scp"))
    renamed = {"s0": "zoe", "s1": "s1", "s2": "s1", "s3": "s3"}
    write("data/utt2spk", {utt: renamed[speaker] for utt, speaker in table(trained / "data/utt2spk").items()})
    (state, speakers), stored = started(trained, Path("data")), weights(model)
    rows = dict(zip(SpeakerModel.read(model).description.speakers, stored.pop("head.classifier.weight")))
    assert all(torch.equal(state[name], stored[name]) for name in stored)
    sources = [[old for old in rows if torch.equal(rows[old], row)] for row in state["head.classifier.weight"]]
    assert dict(zip(speakers, sources)) == {name: [name] * ("zoe" not in name) for name in speakers}
    assert len(speakers) == 6


def test_a_front_end_and_a_network_that_are_left_out_are_the_models(model):
    config = SpeakerConfig.parse({"task": "speaker", "start_from": str(model)}, "test")
    described = SpeakerModel.read(model).description
    assert (config.frontend, config.network) == (described.frontend, described.network)
    assert config.network != SpeakerConfig(task="speaker").network


def test_another_head_starts_afresh(trained, model):
    (state, _), stored = started(trained, trained / "data", "head.sub_centres=3"), weights(model)
    assert len(state["head.classifier.weight"]) == 3 * len(stored.pop("head.classifier.weight"))
    assert all(torch.equal(state[name], stored[name]) for name in stored)


def test_large_margin_training_goes_on_from_a_model(trained, train):
    shutil.copytree(trained / "exp", "first")
    tuning = ["--set=start_from=first/model", "--set=head.margin=0.5", "--set=examples.chunk_frames=80"]
    tuning += ["--set=training.epochs=1", "--set=optimizer.learning_rate=1e-6"]
    assert "knows 8 of the 8 speakers" in subtools(*train, *tuning)
    before, after = (weights(f"{exp}/model")["network.embedding.weight"] for exp in ("first", "exp"))
    assert 0 < (before - after).abs().max() < 1e-4
    assert "finished already" in subtools(*train, *tuning)
    assert "network.embedding_dim: 8 -> 9" in refused(*train, *tuning, "--set=network.embedding_dim=9")
    assert "features.low_freq" in refused(*train, *tuning, "--set=frontend.features.low_freq=99")
    assert "would replace the model that it starts from" in refused(*train[:-1], "first", *tuning)
    assert Path("first/model").exists()


def test_models_from_checkpoints(trained, model):
    make = ["model", "from-checkpoint", trained / "exp", trained / "data"]
    subtools(*make, "last")
    for name, folder in {"a": "last", "b": model}.items():
        subtools("speaker", "embed", folder, trained / "data", name)
    assert_same_arrays(arrays("a/xvector.scp"), arrays("b/xvector.scp"), 0)

    first, second, _ = (torch.load(file) for file in sorted(trained.glob("exp/checkpoints/*.pt")))
    subtools(*make, "mean", "--average", 2, "--step", second["step"])
    for name, value in weights("mean").items():
        if value.is_floating_point():
            torch.testing.assert_close(value, (first["model"][name] + second["model"][name]) / 2)

    assert "exists already" in refused(*make, "mean")
    assert f"steps {first['step']}, {second['step']}" in refused(*make, "out", "--average", 4)
    assert "not the checkpoints asked for" in refused(*make, "out", "--step", second["step"] + 1)
    write("other/wav.scp", dict(list(table(trained / "data/wav.scp").items())[1:]))
    shutil.copy(trained / "data/utt2spk", "other")
    assert "not started with other" in refused(*make[:-1], "other", "out")
    assert not Path("out").exists()


def test_an_unfinished_run_is_not_marked_finished(trained):
    shutil.copytree(trained / "exp", "exp", ignore=shutil.ignore_patterns("model"))
    assert "mark the training as finished" in refused("model", "from-checkpoint", "exp", trained / "data", "exp/model")


def test_the_shipped_configs():
    configs = {file.stem: SpeakerConfig.read(file) for file in ROOT.glob("egs/speechocean762/conf/*.yaml")}
    first, tuning = configs["ecapa"], configs["ecapa_lm"]
    assert (tuning.network, tuning.frontend, tuning.examples.speeds) == (
        first.network,
        first.frontend,
        first.examples.speeds,
    )
    assert all(config.frontend.cmvn for config in configs.values())

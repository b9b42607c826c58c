"""Whatever is stored or cached, an embedding is that of the audio as it is now."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import RATE, arrays, assert_same_arrays, refused, subtools, table, voice, write

from subtools.inference.engines import OnnxEngine
from subtools.jobs.dispatch import Jobs
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import prepare
from subtools.speaker.model import SpeakerModel

FBANK = ("feats", "fbank", "--num-mel-bins=20", "--compress=false")


def assert_current(model, data):
    subtools("speaker", "embed", model, data, "out")
    for name in ("fresh", "expected"):
        shutil.rmtree(name, ignore_errors=True)
    shutil.copytree(data, "fresh", ignore=shutil.ignore_patterns("feats.scp", "vad.scp"))
    subtools("speaker", "embed", model, "fresh", "expected")
    assert_same_arrays(arrays("out/xvector.scp"), arrays("expected/xvector.scp"), 1e-5)


@pytest.mark.parametrize(
    "entry", ["in/a.wav", "cat in/a.wav |", "cat $IN/a.wav |", "cat in/*.wav |", r"cat in/\a.wav |", "cd in; cat a* |"]
)
def test_replaced_audio_of_the_same_size_and_middle(model, monkeypatch, entry):
    monkeypatch.setenv("IN", "in")
    write("d/wav.scp", {"a": entry})
    Path("in").mkdir()
    soundfile.write("in/a.wav", np.pad(voice(1, 100), (0, 3 * RATE)), RATE)
    subtools(*FBANK, "d")
    assert_current(model, "d")
    soundfile.write("in/a.wav", np.pad(voice(1, 170), (0, 3 * RATE)), RATE)
    assert_current(model, "d")
    assert "up to date" not in subtools(*FBANK, "d")


def test_new_warps_and_lost_archives(model, data):
    subtools(*FBANK, data)
    for archive in data.glob("data/*/1.ark"):
        archive.unlink()
    assert_current(model, data)
    subtools(*FBANK, data)
    assert len(arrays(data / "feats.scp")) == 6
    write(data / "spk2warp", dict.fromkeys(["s0", "s1", "s2"], 0.85))
    assert_current(model, data)


def test_kaldis_features_of_other_audio(kaldi, model, data):
    kaldi("compute-fbank-feats --dither=0 --num-mel-bins=20 scp:data/wav.scp ark,scp:f.ark,data/feats.scp")
    kaldi("compute-vad --vad-energy-threshold=0 scp:data/feats.scp ark,scp:v.ark,data/vad.scp")
    soundfile.write(table(data / "wav.scp")["s0-0"], voice(2), RATE)
    assert "feats.scp: s0-0 has 0.98 s" in refused("data", "validate", data)
    assert "vad.scp: s0-0: expected a vector for 198 frames" in refused("speaker", "embed", model, data, "out")


def test_a_copy_of_the_audio_is_still_valid(data):
    subtools(*FBANK, data)
    write(data / "wav.scp", {utt: shutil.copy(wav, ".") for utt, wav in table(data / "wav.scp").items()})
    assert "valid" in subtools("data", "validate", data)


@pytest.mark.parametrize("stored", [False, True])
def test_recordings_too_long_for_memory(model, monkeypatch, stored):
    soundfile.write("long.wav", np.tile(voice(2), 90), RATE)
    write("d/wav.scp", {"long": "long.wav"})
    subtools("speaker", "embed", model, "d", "expected")
    for module in ("data.rows", "features.reader"):
        monkeypatch.setattr(f"subtools.{module}.MOST_IN_MEMORY", 100)
    if stored:
        subtools(*FBANK, "d")
        assert arrays("d/feats.scp")["long"].shape == (17998, 20)
    subtools("speaker", "embed", model, "d", "out")
    assert_same_arrays(arrays("out/xvector.scp"), arrays("expected/xvector.scp"), 1e-5)


def test_online_cmvn_travels_with_the_model(kaldi, trained, data):
    settings = ["--set=frontend.cmvn={type: online, norm_vars: true}", "--set=frontend.vad=null"]
    subtools("train", *settings, "--set=training.epochs=1", trained / "tiny.yaml", data, "exp")
    subtools("speaker", "embed", "--precision=fp32", "exp/model", data, "out")
    kaldi("""
        compute-fbank-feats --dither=0 --num-mel-bins=20 scp:data/wav.scp ark:f.ark
        compute-cmvn-stats ark:f.ark global.stats
        apply-cmvn-online --norm-vars global.stats ark:f.ark ark:in.ark
    """)
    inputs, engine = arrays("in.ark"), OnnxEngine(SpeakerModel.read(Path("exp/model")), threads=1)
    assert_same_arrays(arrays("out/xvector.scp"), dict(zip(inputs, engine(list(inputs.values())))), 1e-3)


def test_other_jobs_and_threads_find_the_work_done(model, data):
    subtools("speaker", "embed", "--nj=1", "--omp-num-threads=2", model, data, "out")
    assert "up to date" in subtools("speaker", "embed", "--nj=2", "--omp-num-threads=1", model, data, "out")


def test_training_examples_are_the_same_with_and_without_stored_features(trained, data):
    config = SpeakerConfig.read(trained / "tiny.yaml", [])
    shutil.copytree(data, "stored")
    subtools("feats", "from-config", trained / "tiny.yaml", "stored")
    assert prepare(config, data, Jobs(1)).identity == prepare(config, Path("stored"), Jobs(1)).identity


def test_a_misspelt_data_directory_is_not_made(trained):
    assert "no such data directory" in refused("feats", "from-config", trained / "tiny.yaml", "typo")
    assert not Path("typo").exists()

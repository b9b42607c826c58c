import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import (
    RATE,
    arrays,
    assert_same_arrays,
    refused,
    relative_rms,
    script,
    snapshot,
    subtools,
    table,
    voice,
    write,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from subtools.inference.engines import OnnxEngine
from subtools.inference.torch_engine import TorchEngine
from subtools.speaker.model import SpeakerModel


def embed(model, data, *flags):
    subtools("speaker", "embed", "--precision=fp32", *flags, model, data, "out")
    return arrays("out/xvector.scp")


@given(lengths=st.lists(st.integers(13, 40) | st.integers(13, 3000), min_size=1, max_size=5))
def test_onnx_alone_equals_torch_in_a_batch(model, lengths):
    inputs = [np.random.default_rng(length).normal(size=(length, 20)).astype(np.float32) for length in lengths]
    batched = TorchEngine(SpeakerModel.read(model), torch.device("cpu"), bf16=False)(inputs)
    assert_allclose(OnnxEngine(SpeakerModel.read(model), threads=1)(inputs), batched, atol=2e-4)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_bf16_is_close(model, device):
    inputs = [np.random.default_rng(length).normal(size=(length, 20)).astype(np.float32) for length in (300, 50)]
    reduced = TorchEngine(SpeakerModel.read(model), torch.device(device), bf16=True)(inputs)
    assert relative_rms(reduced, OnnxEngine(SpeakerModel.read(model), threads=1)(inputs)) < 0.05


def test_the_front_end_is_kaldis(kaldi, model, data):
    kaldi("""
        compute-mfcc-feats --dither=0 scp:data/wav.scp ark:- | compute-vad --vad-energy-threshold=8 ark:- ark:vad.ark
        compute-fbank-feats --dither=0 --num-mel-bins=20 scp:data/wav.scp ark:- |
          apply-cmvn-sliding --center --cmn-window=300 ark:- ark:- | select-voiced-frames ark:- ark:vad.ark ark:in.ark
    """)
    inputs = arrays("in.ark")
    expected = dict(zip(inputs, OnnxEngine(SpeakerModel.read(model), threads=1)(list(inputs.values()))))
    embed(model, data)
    kaldi("copy-vector scp:out/xvector.scp ark:read.ark")
    assert_same_arrays(arrays("read.ark"), expected, 1e-3)


def test_a_copied_model_needs_only_wav_scp_and_no_torch(model, data):
    together = embed(model, data, "--nj", 3)
    before = snapshot(shutil.copytree(model, "elsewhere"))
    write("one/wav.scp", {"s1-1": table(data / "wav.scp")["s1-1"]})
    Path("torch.py").write_text("raise ImportError")
    script("subtools", "speaker", "embed", "--precision=fp32", "elsewhere", "one", "alone")
    assert_same_arrays(arrays("alone/xvector.scp"), {"s1-1": together["s1-1"]}, 1e-6)
    assert snapshot("elsewhere") == before


def test_awkward_audio_still_gets_an_embedding(model):
    signals = {"blip": voice(0.005), "short": voice(0.05), "silence": np.zeros(RATE), "long": np.tile(voice(2), 90)}
    for name, samples in signals.items():
        soundfile.write(f"{name}.wav", samples, RATE)
    write("d/wav.scp", {name: f"{name}.wav" for name in signals})
    embeddings = embed(model, "d")
    assert embeddings.keys() == signals.keys()
    assert np.isfinite(list(embeddings.values())).all()


def test_stored_features_are_used_only_if_they_fit(model, data):
    from_audio = embed(model, data)
    wavs = table(data / "wav.scp")
    for flags, complaint in [
        ("--num-mel-bins=20 --low-freq=900", "made with low_freq=900"),
        ("--num-mel-bins=20", None),
    ]:
        subtools("feats", "fbank", "--compress=false", *flags.split(), data)
        write("bare/feats.scp", table(data / "feats.scp"))
        if complaint:
            assert complaint in refused("speaker", "embed", model, "bare", "refused")
        else:
            assert_same_arrays(embed(model, "bare"), from_audio, 1e-5)
        shutil.rmtree("out")
        assert_same_arrays(embed(model, data), from_audio, 1e-5)
    write(data / "wav.scp", wavs | {"s0-0": wavs["s2-0"]})
    assert_allclose(embed(model, data)["s0-0"], from_audio["s2-0"], atol=1e-5)


def test_kaldis_features_and_the_users_vad(kaldi, model, data):
    from_audio = embed(model, data)
    Path("d").mkdir()
    kaldi("compute-fbank-feats --dither=0 scp:data/wav.scp ark,scp:f.ark,d/feats.scp")
    assert "23), but the model takes dimension 20" in refused("speaker", "embed", model, "d", "out")
    kaldi("compute-fbank-feats --dither=0 --num-mel-bins=20 scp:data/wav.scp ark,scp:f.ark,d/feats.scp")
    assert "compute_vad_decision.sh" in refused("speaker", "embed", model, "d", "out")
    vad = (
        "compute-mfcc-feats --dither=0 scp:data/wav.scp ark:- | compute-vad --vad-energy-threshold={} ark:- ark,scp:{}"
    )
    kaldi(vad.format(8, "v.ark,d/vad.scp"))
    assert_same_arrays(embed(model, "d"), from_audio, 1e-3)
    kaldi(vad.format(0, "w.ark,data/vad.scp"))
    assert relative_rms(embed(model, data)["s0-0"], from_audio["s0-0"]) > 0.01


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("network.onnx", lambda content: content[:999], "network.onnx: truncated"),
        ("model.json", lambda content: content[:99], "damaged JSON"),
        ("model.json", lambda content: content.replace(b'"format": 1', b'"format": 2'), "upgrade subtools"),
    ],
)
def test_a_damaged_model(model, data, name, damage, message):
    file = Path(shutil.copytree(model, "copy"), name)
    file.write_bytes(damage(file.read_bytes()))
    assert message in refused("speaker", "embed", "--precision=fp32", "copy", data, "out")

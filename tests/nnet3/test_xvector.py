from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import RATE, arrays, assert_same_arrays, refused, subtools, voice, write
from kaldi_networks import xvector

SMALL = {"features": 13, "dim": 16, "pooled": 24}


def embed(data):
    subtools("speaker", "embed", "--precision", "fp32", "model", data, "out")
    return arrays("out/xvector.scp")


def kaldis_xvectors(kaldi, data, chunk=10000, vad=False):
    """As extract_xvectors.sh makes them."""
    kaldi(f"""
        compute-mfcc-feats --config=mfcc.conf scp:{data}/wav.scp ark:raw.ark
        echo 'output-node name=output input=tdnn6.affine' | nnet3-copy --nnet-config=- final.raw extract.raw
        apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300 ark:raw.ark ark:- |
          {"select-voiced-frames ark:- 'ark:compute-vad --config=vad.conf ark:raw.ark ark:- |' ark:- |" * vad}
          nnet3-xvector-compute --min-chunk-size=25 --chunk-size={chunk} extract.raw ark:- ark:xvectors.ark
    """)
    return arrays("xvectors.ark")


@pytest.mark.parametrize("form", ["binary", "text", "with VAD", "with extract.config"])
def test_embeddings_agree_with_kaldi(kaldi, network, data, form):
    command = network(xvector(**SMALL))
    if form == "text":
        kaldi("nnet3-copy --binary=false final.raw text.raw; mv text.raw final.raw")
    elif form == "with VAD":
        Path("vad.conf").write_text("--vad-energy-threshold=5.5\n--vad-frames-context=2\n")
        command += ("--vad-config", "vad.conf")
    elif form == "with extract.config":
        Path("extract.config").write_text("output-node name=output input=tdnn6.affine\n")
    subtools(*command)
    assert_same_arrays(embed(data), kaldis_xvectors(kaldi, data, vad=form == "with VAD"), 2e-3)

    Path("trials").write_text("s0-0 s0-0\n")
    subtools("speaker", "score", "model", "trials", "out", "out", "scores")
    assert float(Path("scores").read_text().split()[2]) == pytest.approx(1, abs=1e-4)


def test_long_audio_is_cut_at_the_pooling_window(kaldi, network):
    subtools(*network(xvector(**SMALL, window=100)))
    samples = np.concatenate([voice(1, pitch) // (pitch // 90) ** 3 for pitch in (90, 200, 310)])
    soundfile.write("long.wav", np.append(samples, samples[:240]), RATE)  # 300 frames.
    write("data/wav.scp", {"long": "long.wav"})
    assert_same_arrays(embed("data"), kaldis_xvectors(kaldi, "data", chunk=100), 2e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("left-context=0", "left-context=50", "pooling (StatisticsPoolingComponent): it must take every frame"),
        ("right-context=10000", "right-context=9", "cover 14 frames, and must stay under 9"),
        ("component=tdnn3.affine", "component=tdnn2.affine", "tdnn2.affine (NaturalGradientAffineComponent): it feeds"),
        ("tdnn1.batchnorm, -2", "tdnn1.batchnorm, -5", "tdnn2.affine takes Append(Offset(tdnn1.batchnorm, -5)"),
        ("input=tdnn5.batchnorm", "input=tdnn5.relu", "tdnn5.relu (RectifiedLinearComponent) feeds extraction"),
    ],
)
def test_another_network_is_refused_with_the_component_named(network, old, new, message):
    assert message in refused(*network(xvector(**SMALL).replace(old, new)))


def test_an_embedding_from_a_later_layer_is_refused(network):
    Path("extract.config").write_text("output-node name=output input=tdnn7.affine\n")
    assert "tdnn6.batchnorm (BatchNormComponent) feeds tdnn7.affine" in refused(*network(xvector(**SMALL)))

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import RATE, arrays, assert_same_arrays, refused, relative_rms, splits, subtools, voice, write
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from subtools.features.extractor import FeatureExtractor
from subtools.features.options import FbankOptions, MfccOptions

SHARED = [
    "",
    "--num-mel-bins=80 --low-freq=40 --high-freq=-400",
    *(f"--window-type={name}" for name in ("hamming", "hanning", "rectangular", "sine")),
    "--window-type=blackman --blackman-coeff=0.4",
    "--snip-edges=false",
    "--snip-edges=false --frame-length=10 --frame-shift=30",
    "--frame-length=32 --frame-shift=12.5",
    "--frame-length=20.1 --frame-shift=7.3",
    "--round-to-power-of-two=false",
    "--remove-dc-offset=false --preemphasis-coefficient=0",
    "--use-energy=true --raw-energy=false",
    "--use-energy=true --energy-floor=1e5 --htk-compat=true",
    "--use-energy=false --htk-compat=true",
    "--vtln-warp=0.9",
    "--vtln-warp=1.1 --vtln-low=200 --vtln-high=7000",
    "--subtract-mean=true",
    "--sample-frequency=8000 --high-freq=3700",
    "--sample-frequency=44100 --allow-downsample=true",
]
CASES = [
    *((kind, flags) for kind in ("fbank", "mfcc") for flags in SHARED),
    ("fbank", "--use-power=false"),
    ("fbank", "--use-log-fbank=false --use-energy"),
    ("mfcc", "--num-mel-bins=40 --num-ceps=40 --cepstral-lifter=0"),
]


@pytest.mark.parametrize(("kind", "flags"), CASES)
def test_values_are_kaldis(kaldi, kind, flags):
    rate = int(dict(flag.partition("=")[::2] for flag in flags.split()).get("--sample-frequency", RATE))
    gap = np.concatenate([voice(0.3, rate=rate), np.zeros(rate // 4, np.int16), voice(0.2, rate=rate)])
    for name, samples in {"a": voice(1.234, rate=rate), "gap": gap, "short": voice(0.06, rate=rate)}.items():
        soundfile.write(f"{name}.wav", samples, rate)
    write("d/wav.scp", {name: f"{name}.wav" for name in ("a", "gap", "short")})
    Path("conf").write_text("\n".join(["--dither=0  # Off, as ours is by default.", *flags.split()]))
    subtools("feats", kind, "--config", "conf", "--compress", "false", "d")
    kaldi(f"compute-{kind}-feats --config=conf scp:d/wav.scp ark:kaldi.ark")
    assert_same_arrays(arrays("d/feats.scp"), arrays("kaldi.ark"), 1e-4)


@pytest.mark.parametrize("kind", ["fbank", "mfcc"])
def test_real_speech_is_kaldis(kaldi, corpora, kind):
    write("d/wav.scp", {file.stem: file for file in sorted(corpora.glob("speechocean762/WAVE/*/*.WAV"))[::40]})
    subtools("feats", kind, "--num-mel-bins=80", "--compress=false", "d")
    kaldi(f"compute-{kind}-feats --dither=0 --num-mel-bins=80 scp:d/wav.scp ark:kaldi.ark")
    assert_same_arrays(arrays("d/feats.scp"), arrays("kaldi.ark"), 1e-4)


def test_values_are_torchaudios():
    from torchaudio.compliance import kaldi

    waveform = torch.from_numpy(voice()).float()[None]
    assert relative_rms(FeatureExtractor(FbankOptions())([voice()]).frames, kaldi.fbank(waveform).numpy()) < 1e-4
    ours = FeatureExtractor(MfccOptions())([voice()]).frames
    assert relative_rms(ours, kaldi.mfcc(waveform, use_energy=True, energy_floor=0).numpy()) < 1e-4


@pytest.mark.parametrize("length", [80, 150, 399])
def test_reflection_in_audio_shorter_than_a_frame(kaldi, length):
    soundfile.write("a.wav", voice()[:length], RATE)
    kaldi("echo a a.wav | compute-fbank-feats --dither=0 --snip-edges=false scp:- ark:kaldi.ark")
    ours = FeatureExtractor(FbankOptions(snip_edges=False))([voice()[:length]]).frames
    assert relative_rms(ours, arrays("kaldi.ark")["a"]) < 1e-4


@given(
    pieces=splits(voice(0.2)), snip=st.booleans(), shift=st.sampled_from([3, 10, 40]), dither=st.sampled_from([0, 1])
)
def test_any_split_gives_the_same_frames(pieces, snip, shift, dither):
    extractor = FeatureExtractor(MfccOptions(snip_edges=snip, frame_shift=shift, dither=dither))
    for actual, expected in zip(extractor(pieces), extractor([voice(0.2)])):
        assert_allclose(actual, expected, atol=1e-4)


def test_dither_is_as_strong_as_kaldis(kaldi):
    soundfile.write("a.wav", silence := np.zeros(10 * RATE, np.int16), RATE)
    kaldi("echo a a.wav | compute-fbank-feats --dither=2 scp:- ark:kaldi.ark")
    ours = FeatureExtractor(FbankOptions(dither=2))([silence]).frames
    assert_allclose(ours.mean(axis=0), arrays("kaldi.ark")["a"].mean(axis=0), atol=0.15)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--num-mel-bin=40", "conf: unknown option --num-mel-bin; did you mean --num-mel-bins?"),
        ("--num-mel-bins 40", "conf:1: expected --name=value"),
        ("--dither=lots", "--dither is 'lots'"),
        ("--num-mel-bins=300", "too many"),
        ("--high-freq=9000", "Nyquist"),
        ("--num-ceps=30", "cannot exceed"),
    ],
)
def test_bad_options(data, line, message):
    Path("conf").write_text(line)
    assert message in refused("feats", "mfcc", "--config=conf", data)

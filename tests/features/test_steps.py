from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from helpers import RATE, arrays, assert_same_arrays, make_data, refused, script, subtools, table, voice, write

VAD = "--vad-energy-threshold=9 --vad-frames-context=2 --vad-proportion-threshold=0.6"


def test_the_steps_with_kaldis_arguments(kaldi, data):
    write("conf/mfcc.conf", {"--num-ceps=20": ""})
    write("conf/vad.conf", dict.fromkeys(VAD.split(), ""))
    script(
        "steps/make_mfcc.sh", "--nj", 2, "--cmd", "run.pl", "--write-utt2num-frames", "true", "data", "exp/log", "mfcc"
    )
    script("steps/compute_cmvn_stats.sh", "data", "exp/log", "mfcc")
    script("steps/compute_vad_decision.sh", "--nj", 2, "data", "exp/log", "mfcc")
    script("utils/validate_data_dir.sh", "--no-text", "data")
    kaldi(f"""
        compute-mfcc-feats --dither=0 --config=conf/mfcc.conf --write-utt2dur=ark,t:utt2dur \
            scp:data/wav.scp ark:mfcc.ark
        copy-feats --compress ark:mfcc.ark ark:compressed.ark
        copy-feats --write-num-frames=ark,t:utt2num_frames scp:data/feats.scp ark:read.ark
        compute-cmvn-stats --spk2utt=ark:data/spk2utt scp:data/feats.scp ark:cmvn.ark
        compute-vad {VAD} ark:mfcc.ark ark:vad.ark
        apply-cmvn --utt2spk=ark:data/utt2spk scp:data/cmvn.scp scp:data/feats.scp ark:- |
          select-voiced-frames ark:- scp:data/vad.scp ark:/dev/null
    """)
    assert_same_arrays(arrays("read.ark"), arrays("compressed.ark"), 1e-3)
    assert_same_arrays(arrays("data/cmvn.scp"), arrays("cmvn.ark"), 1e-6)
    assert_same_arrays(arrays("data/vad.scp"), arrays("vad.ark"), 0)
    assert 0.3 < arrays("vad.ark")["s0-0"].mean() < 0.9
    for name in ("utt2dur", "utt2num_frames"):
        assert list(map(float, table(data / name).values())) == list(map(float, table(name).values()))
    assert Path("exp/log/make_mfcc_data.2.log").exists()


def test_vad_is_the_same_whatever_the_features_are(kaldi, data):
    kaldi(f"compute-mfcc-feats --dither=0 scp:data/wav.scp ark:- | compute-vad {VAD} ark:- ark:vad.ark")
    write("conf/fbank.conf", {})
    script("steps/make_fbank.sh", data)
    subtools("feats", "vad", *VAD.split(), data)
    assert_same_arrays(arrays("data/vad.scp"), arrays("vad.ark"), 0)
    kaldi("compute-fbank-feats scp:data/wav.scp ark,scp:kaldi.ark,data/feats.scp")
    subtools("feats", "vad", *VAD.split(), data)
    assert_same_arrays(arrays("data/vad.scp"), arrays("vad.ark"), 0)


def test_segments_and_warps(kaldi, data):
    write("d/wav.scp", {"r": f"cat {table(data / 'wav.scp')['s0-1']} |"})
    write("d/segments", {"a": "r 0.013 0.52", "b": "r 0.4 1.3"})
    write("d/utt2spk", {"a": "x", "b": "y"})
    write("d/spk2warp", {"x": 0.9, "y": 1.08})
    write("utt2warp", {"a": 0.9, "b": 1.08})
    subtools("feats", "fbank", "--compress=false", "d")
    kaldi(
        "extract-segments scp:d/wav.scp d/segments ark:- | "
        "compute-fbank-feats --dither=0 --vtln-map=ark:utt2warp ark:- ark:kaldi.ark"
    )
    assert_same_arrays(arrays("d/feats.scp"), arrays("kaldi.ark"), 1e-4)


@pytest.mark.parametrize(
    ("flags", "command"),
    [
        (
            "--fake-dims 1:3",
            "compute-cmvn-stats --spk2utt=ark:data/spk2utt scp:data/feats.scp ark:- | modify-cmvn-stats 1:3 ark:-",
        ),
        ("--two-channel", "compute-cmvn-stats-two-channel data/reco2file_and_channel scp:data/feats.scp"),
    ],
)
def test_special_statistics(kaldi, flags, command):
    data = make_data(Path("data").absolute(), speakers=3, takes=1)
    write(data / "utt2spk", {utt: utt for utt in table(data / "wav.scp")})
    write(data / "reco2file_and_channel", {"s0-0": "call A", "s1-0": "call B", "s2-0": "alone A"})
    subtools("feats", "mfcc", data)
    subtools("feats", "cmvn-stats", *flags.split(), data)
    kaldi(f"{command} ark:kaldi.ark")
    assert_same_arrays(arrays("data/cmvn.scp"), arrays("kaldi.ark"), 1e-6)


def test_fake_statistics_normalise_nothing(data):
    subtools("feats", "mfcc", data)
    subtools("feats", "cmvn-stats", "--fake", data)
    subtools(
        "feats",
        "apply-cmvn",
        "--norm-vars",
        "--utt2spk=ark:data/utt2spk",
        "scp:data/cmvn.scp",
        "scp:data/feats.scp",
        "ark:a.ark",
    )
    assert_same_arrays(arrays("a.ark"), arrays("data/feats.scp"), 1e-6)


def test_audio_shorter_than_a_frame_is_skipped_and_listed():
    data = make_data(Path("data").absolute(), speakers=7, takes=3, seconds=0.2)
    wavs = table(data / "wav.scp")
    soundfile.write(wavs["s0-0"], voice(0.01), RATE)
    assert "skipped 1 of 21" in subtools("feats", "fbank", data)
    assert list(table(data / "log/make_fbank_data.skipped")) == ["s0-0"]
    assert len(table(data / "feats.scp")) == 20
    subtools("feats", "vad", data)
    subtools("feats", "cmvn-stats", data)
    soundfile.write(wavs["s0-1"], voice(0.01), RATE)
    assert "over 5%" in refused("feats", "fbank", data)


def test_conversions_are_counted_in_one_line(data):
    soundfile.write(table(data / "wav.scp")["s0-0"], np.stack([voice(rate=8000)] * 2, axis=1), 8000)
    assert "1 resampled from 8000 Hz; 1 taken from the first of several channels" in subtools("feats", "fbank", data)


def test_new_features_retire_what_came_of_the_old(data):
    for step in ("mfcc", "vad", "cmvn-stats", "mfcc"):
        subtools("feats", step, data)
    assert (data / "vad.scp").exists()
    subtools("feats", "fbank", "--frame-shift=20", data)
    assert not (data / "vad.scp").exists() and not (data / "cmvn.scp").exists()
    assert (data / ".backup/vad.scp").exists()
    subtools("data", "validate", data)


def test_a_recipe_keeps_another_tools_vad(data):
    Path("c.yaml").write_text("task: speaker")
    subtools("feats", "from-config", "c.yaml", data)
    ours = arrays(data / "vad.scp")
    kaldiio.save_ark("mine.ark", {utt: 1 - voiced for utt, voiced in ours.items()}, scp=str(data / "vad.scp"))
    subtools("feats", "from-config", "c.yaml", data)
    assert_same_arrays(arrays(data / "vad.scp"), arrays("mine.ark"), 0)


def test_flags_take_their_value_either_way(data):
    subtools("feats", "fbank", "--num-mel-bins", 11, "--use-energy", data, "--snip-edges", "false", "--low-freq=50")
    assert arrays(data / "feats.scp")["s0-0"].shape == (100, 12)
    assert "unknown option --use-energi" in refused("feats", "fbank", "--use-energi", data)

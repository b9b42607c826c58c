import subprocess
import sys
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from helpers import arrays, assert_same_arrays, refused, splits, subtools, write
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from subtools.features.cmvn import statistics
from subtools.features.online_cmvn import OnlineCmvn, OnlineCmvnOptions

RNG = np.random.default_rng(0)
LENGTHS = {"a-1": 150, "a-2": 1, "a-3": 1500, "a-4": 600, "b-1": 601, "b-2": 40}
FEATURES = {utt: RNG.normal(RNG.normal(5, 3, 7), 2, (count, 7)).astype(np.float32) for utt, count in LENGTHS.items()}
FRAMES = FEATURES["a-1"]
GLOBAL_STATS = sum(map(statistics, FEATURES.values()))
COMMAND = ("feats", "apply-cmvn-online")


@pytest.fixture(autouse=True)
def inputs(in_tmp_path):
    kaldiio.save_ark("feats.ark", FEATURES, scp="feats.scp")
    kaldiio.save_mat("global.stats", GLOBAL_STATS)
    write("spk2utt", {"a": "a-1 a-2 a-3 a-4", "b": "b-1 b-2"})


@pytest.mark.parametrize("speakers", ["", "--spk2utt=ark:spk2utt"])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--norm-vars=true",
        "--norm-means=false",
        "--cmn-window=100 --speaker-frames=60 --global-frames=10 --norm-vars=true",
        "--global-frames=0",
        "--skip-dims=0:6 --norm-vars=true",
    ],
)
def test_agrees_with_kaldi(kaldi, flags, speakers):
    line = f"{flags} {speakers} global.stats scp:feats.scp"
    kaldi(f"apply-cmvn-online {line} ark:kaldi.ark")
    subtools(*COMMAND, *line.split(), "ark:ours.ark")
    ours, theirs = arrays("ours.ark"), arrays("kaldi.ark")
    assert list(ours) == list(theirs)
    assert_allclose(np.concatenate([*ours.values()]), np.concatenate([*theirs.values()]), atol=1e-5)


@pytest.mark.parametrize("rspecifier", ["scp:feats.scp", "ark:feats.ark", "ark:cat feats.ark |"])
def test_spk2utt_decides_the_order_and_the_utterances(kaldi, rspecifier):
    write("spk2utt", {"b": "b-2 a-1", "a": "a-4 lost a-2"})
    kaldi(f"apply-cmvn-online --spk2utt=ark:spk2utt global.stats '{rspecifier}' ark:kaldi.ark")
    messages = subtools(*COMMAND, "--spk2utt", "spk2utt", "global.stats", rspecifier, "ark:ours.ark")
    assert "no features for lost" in messages
    assert list(arrays("ours.ark")) == ["b-2", "a-1", "a-4", "a-2"]
    assert_same_arrays(arrays("ours.ark"), arrays("kaldi.ark"), 1e-5)


@given(pieces=splits(FRAMES), window=st.sampled_from([1, 40, 600]), norm_vars=st.booleans())
def test_any_split_gives_the_same_output_and_history(pieces, window, norm_vars):
    options = OnlineCmvnOptions(cmn_window=window, norm_vars=norm_vars)
    earlier = statistics(FEATURES["b-2"])
    stream = OnlineCmvn(GLOBAL_STATS, options, earlier)
    output = np.concatenate(list(map(stream.accept, pieces)))
    assert_array_equal(output, OnlineCmvn(GLOBAL_STATS, options, earlier).accept(FRAMES))
    assert_allclose(stream.speaker_stats, earlier + statistics(FRAMES))


def test_the_first_frame_leans_on_200_global_frames():
    first = OnlineCmvn(GLOBAL_STATS, OnlineCmvnOptions()).accept(FRAMES)[0]
    assert_allclose(first, 200 / 201 * (FRAMES[0] - GLOBAL_STATS[0, :-1] / GLOBAL_STATS[0, -1]), rtol=1e-6)


def test_constant_frames_come_out_near_zero_even_with_variances():
    frames = np.concatenate([FRAMES, np.full((2000, 7), -15.9424, np.float32)])
    output = OnlineCmvn(GLOBAL_STATS, OnlineCmvnOptions(norm_vars=True)).accept(frames)
    assert np.abs(output[-1000:]).max() < 1e-2


@pytest.mark.parametrize(
    ("flag", "stats", "message"),
    [
        ("--norm-vars=false", GLOBAL_STATS[:, 2:], "a-1: the features have dimension 7, but the CMVN statistics 5"),
        ("--norm-vars=false", GLOBAL_STATS[0], "global.stats: "),
        ("--norm-vars=false", 0 * GLOBAL_STATS, "global.stats: the CMVN statistics count only 0 frames"),
        ("--skip-dims=7", GLOBAL_STATS, "no 7 to skip"),
        ("--cmn-windw=7", GLOBAL_STATS, "did you mean --cmn-window?"),
        ("--cmn-window=0", GLOBAL_STATS, "--cmn-window"),
        ("--spk2utt=/dev/null", GLOBAL_STATS, "none of the utterances"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(flag, stats, message):
    kaldiio.save_mat("global.stats", stats)
    assert message in refused(*COMMAND, flag, "global.stats", "scp:feats.scp", "ark:out.ark")
    assert not Path("out.ark").exists()


def test_the_options_do_not_import_numba():
    code = "import sys, subtools.features.online_cmvn; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

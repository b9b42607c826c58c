import kaldiio
import numpy as np
import pytest
from helpers import arrays, assert_same_arrays, refused, subtools, write

RNG = np.random.default_rng(0)
FEATURES = {f"u{rows:05d}": RNG.normal(4, 2, (rows, 5)).astype(np.float32) for rows in (2, 99, 101, 650, 17000)}


@pytest.fixture(autouse=True)
def features(in_tmp_path):
    kaldiio.save_ark("feats.ark", FEATURES)
    write("utt2spk", dict(zip(FEATURES, "aabbb")))
    write("spk2utt", {"a": " ".join(list(FEATURES)[:2]), "b": " ".join(list(FEATURES)[2:])})


@pytest.mark.parametrize(
    "command",
    [
        "apply-cmvn-sliding",
        "apply-cmvn-sliding --center=true --cmn-window=301",
        "apply-cmvn-sliding --center --cmn-window=300 --norm-vars=true",
        "apply-cmvn-sliding --cmn-window=50 --min-cmn-window=1 --norm-vars",
        "apply-cmvn-sliding --cmn-window=50",
        "apply-cmvn --utt2spk=ark:utt2spk ark:speakers.ark",
        "apply-cmvn --norm-vars=true global.stats",
    ],
)
def test_values_are_kaldis(kaldi, command):
    kaldi(f"""
        compute-cmvn-stats --spk2utt=ark:spk2utt ark:feats.ark ark:speakers.ark
        compute-cmvn-stats --binary=false ark:feats.ark global.stats
        {command} ark:feats.ark ark:kaldi.ark
    """)
    subtools("feats", *command.split(), "ark:feats.ark", "ark:ours.ark")
    assert_same_arrays(arrays("ours.ark"), arrays("kaldi.ark"), 1e-5)


def test_statistics_that_do_not_fit():
    kaldiio.save_mat("global.stats", np.ones((2, 4)))
    assert "dimension 5" in refused("feats", "apply-cmvn", "global.stats", "ark:feats.ark", "ark:out.ark")
    kaldiio.save_ark("speakers.ark", {"a": np.ones((2, 6))})
    assert "--utt2spk" in refused("feats", "apply-cmvn", "ark:speakers.ark", "ark:feats.ark", "ark:out.ark")

import contextlib

import kaldiio
import numpy as np
import pytest
from helpers import ROOT, subtools, write

DIM = 13
CENTRES = np.random.default_rng(0).normal(0, 3, (12, DIM))


def make_features(path, speakers, lengths, seed):
    """Frames that dwell on a few sounds. Each speaker moves the sounds in a way of their own."""
    rng, ways = np.random.default_rng(seed), np.random.default_rng(1).normal(0, 0.4, (*CENTRES.shape, 4))
    features = {}
    for speaker in range(speakers):
        centres = CENTRES + ways @ rng.normal(size=4) + 5
        for take, length in enumerate(lengths):
            sounds = rng.integers(len(CENTRES), size=length).repeat(8)[:length]
            features[f"s{speaker:02}-{take}"] = rng.normal(centres[sounds], 1.5).astype(np.float32)
    write(path / "utt2spk", {utt: utt[:3] for utt in features})
    write(path / "spk2utt", {utt[:3]: " ".join(key for key in features if key[:3] == utt[:3]) for utt in features})
    kaldiio.save_ark(str(path / "feats.ark"), features, scp=str(path / "feats.scp"))
    return path


@pytest.fixture(scope="session")
def train_data(tmp_path_factory):
    return make_features(tmp_path_factory.mktemp("train"), 30, [200, 250, 300], seed=2)


@pytest.fixture(scope="session")
def test_data(tmp_path_factory):
    """Lengths around the period and the splice, and enough for the speaker's history to be scaled down."""
    return make_features(tmp_path_factory.mktemp("test"), 3, [1, 10, 11, 14, 700, 1209, 2, 333], seed=3)


@pytest.fixture(scope="session")
def our_extractor(train_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    subtools("ivector", "train", "--num-gauss", 16, "--ivector-dim", 10, train_data, folder)
    return folder


@pytest.fixture(scope="session")
def kaldis_extractor(kaldi, train_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kaldi")
    kaldi(f"'{ROOT}/benchmarks/kaldi_extractor.sh' {train_data} 16 10 {folder}")
    return folder


@pytest.fixture(scope="session")
def kaldis_ivectors(kaldi, tmp_path_factory):
    """Runs ivector-extract-online2, which fails if Kaldi cannot load the extractor."""

    def extract(data, folder, flags="", spk2utt=None):
        with contextlib.chdir(tmp_path_factory.mktemp("ivectors")):
            kaldi(
                f"tr ' ' '\\n' < {folder}/splice_opts > splice.conf; ivector-extract-online2 {flags} "
                f"--online-cmvn-iextractor={str((folder / 'online_cmvn_iextractor').exists()).lower()} "
                f"--cmvn-config={folder}/online_cmvn.conf --splice-config=splice.conf --lda-matrix={folder}/final.mat "
                f"--global-cmvn-stats={folder}/global_cmvn.stats --diag-ubm={folder}/final.dubm "
                f"--ivector-extractor={folder}/final.ie ark:{spk2utt or data / 'spk2utt'} scp:{data}/feats.scp ark:out"
            )
            return dict(kaldiio.load_ark("out"))

    return extract

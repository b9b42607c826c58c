import json
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from helpers import ROOT, arrays, assert_same_arrays, refused, snapshot, subtools, write
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from subtools.ivector import train_variability
from subtools.ivector.extractor import Extractor
from subtools.ivector.variability import Variability

SMALL = ("ivector", "train", "--num-gauss=4", "--ivector-dim=3", "--num-iters=2", "--ubm-iters=1")


def objectives(folder):
    return json.loads(Path(folder, "training.json").read_text())["objectives"]


def ivectors(data, folder, *flags):
    subtools("ivector", "extract", "--compress=false", *flags, data, folder, "out")
    return arrays("out/ivector_online.scp")


def test_the_objective_rises_each_iteration(our_extractor):
    assert len(values := objectives(our_extractor)) == 10
    assert (np.diff(values) > 0).all()


def test_the_objective_is_the_likelihood_with_the_ivector_integrated_out():
    rng, owners = np.random.default_rng(0), [0, 1, 1]
    loadings, frames = rng.normal(size=(2, 4, 3)), rng.normal(size=(3, 4))
    model = Variability(np.full(2, 0.5), loadings, np.array([np.eye(4), 2 * np.eye(4)]), 1.5)
    shares = np.eye(2)[owners].T
    moments = train_variability.Moments(
        shares.sum(1), shares @ frames, np.einsum("gt,ti,tj->gij", shares, *[frames] * 2)
    )
    sums = train_variability.expect(model, [(moments.counts[None], moments.sums[None])])
    stacked = np.vstack(loadings[owners])
    joint = multivariate_normal(1.5 * stacked[:, 0], stacked @ stacked.T + np.diag(np.repeat([1, 0.5, 0.5], 4)))
    assert_allclose(3 * train_variability.objective(model, moments, sums), joint.logpdf(frames.ravel()), rtol=1e-6)


def test_kaldi_extracts_the_same_with_our_extractor(kaldis_ivectors, our_extractor, test_data):
    assert_same_arrays(ivectors(test_data, our_extractor), kaldis_ivectors(test_data, our_extractor), 0.002)


def test_options_reach_the_files_that_kaldi_reads(kaldis_ivectors, train_data, test_data, tmp_path):
    Path("cmvn.conf").write_text("--norm-vars=true\n--skip-dims=0:2\n")
    flags = "--online-cmvn-iextractor --online-cmvn-config cmvn.conf --left-context 1 --right-context 0 --pca-dim 20"
    subtools(*SMALL, *flags.split(), train_data, folder := tmp_path / "ie")
    extractor = Extractor.read(folder)
    assert extractor.normalised_stats and extractor.cmvn.norm_vars and extractor.cmvn.skip_dims == (0, 2)
    assert extractor.projection.matrix.shape == (20, 27)
    assert_same_arrays(ivectors(test_data, folder), kaldis_ivectors(test_data, folder), 0.002)


def test_the_pca_whitens_what_kaldi_feeds_it(kaldi, our_extractor, train_data):
    kaldi(
        f"apply-cmvn-online --spk2utt=ark:{train_data}/spk2utt {our_extractor}/global_cmvn.stats "
        f"scp:{train_data}/feats.scp ark:- | splice-feats --config={our_extractor}/splice.conf ark:- ark:- | "
        f"transform-feats {our_extractor}/final.mat ark:- ark:projected.ark"
    )
    frames = np.concatenate([*arrays("projected.ark").values()])
    assert_allclose(frames.T @ frames / len(frames), np.eye(40), atol=1e-3)


def test_speakers_are_told_apart_as_well_as_with_kaldis_extractor(our_extractor, kaldis_extractor, train_data):
    def recognised(folder):
        rows = np.array([rows[-1] for rows in ivectors(train_data, folder, "--utts-per-spk-max", 1).values()])
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        nearest = (rows @ rows.T - 2 * np.eye(len(rows))).argmax(axis=1)
        return np.mean(nearest // 3 == np.arange(len(rows)) // 3)

    assert recognised(our_extractor) >= max(recognised(kaldis_extractor) - 0.05, 0.3)  # Chance is 0.02.


def test_jobs_of_a_dispatcher_gather_the_same_statistics(train_data):
    flags = ("--num-iters=1", "--ubm-iters=0")
    subtools(*SMALL, *flags, train_data, "alone")
    subtools(*SMALL, *flags, "--nj", 2, "--cmd", ROOT / "utils/run.pl", train_data, "two jobs")
    assert Path("two jobs/log/ivectors.1.2.log").exists()
    assert_allclose(objectives("two jobs"), objectives("alone"), rtol=1e-4)
    assert_same_arrays(ivectors(train_data, "two jobs"), ivectors(train_data, "alone"), 0.01)


def test_the_sample_is_bounded(train_data):
    subtools(*SMALL, "--max-frames", 3000, train_data, "ie")
    assert 3000 <= Extractor.read(Path("ie")).global_stats[0, -1] < 3300


def test_a_thinned_sample_is_not_made_of_first_frames():
    rng = np.random.default_rng(0)
    features = {f"u{number}": rng.normal(0, 3, (100, 13)).astype(np.float32) for number in range(600)}
    for frames in features.values():
        frames[:4] = rng.normal(-20, 0.01, (4, 13))
    write("data/utt2spk", {utt: utt for utt in features})
    kaldiio.save_ark("feats.ark", features, scp="data/feats.scp")
    messages = subtools(*SMALL, "--num-gauss=2", "--nj=2", "data", "ie")
    # The PCA leaves 40 dimensions of variance 1, for which a single Gaussian gives -56.8.
    assert float(messages.partition("UBM, iteration 1: ")[2].split()[0]) > -60


def test_silence_single_frames_and_one_long_recording_can_be_trained_on(train_data):
    long = np.concatenate([*arrays(train_data / "feats.scp").values()])
    Path("data").mkdir()
    features = {"long": long, "one": long[:1], "silence": np.full((9000, 13), -15.9424, np.float32)}
    kaldiio.save_ark("feats.ark", features, scp="data/feats.scp")
    subtools("ivector", "train", "--num-gauss=16", "--ivector-dim=30", "data", "ie")
    assert (np.diff(objectives("ie")) > 0).all()
    assert all(np.isfinite(rows).all() for rows in ivectors("data", "ie").values())


def test_training_again_skips_or_keeps_the_old_extractor(train_data):
    subtools(*SMALL, train_data, "ie")
    Path("ie/notes").write_text("mine")
    first = snapshot("ie")
    assert "up to date" in subtools(*SMALL, train_data, "ie")
    assert "need 81920 frames" in refused(*SMALL, "--num-gauss=8192", train_data, "ie")
    assert snapshot("ie") == first
    subtools(*SMALL, "--seed=1", train_data, "ie")
    assert snapshot("ie")["notes"] == b"mine"
    assert snapshot("ie/backup.1")["final.ie"] == first["final.ie"] != snapshot("ie")["final.ie"]


def test_a_damaged_extractor_is_trained_again(train_data):
    subtools(*SMALL, train_data, "ie")
    whole = Path("ie/final.ie").read_bytes()
    Path("ie/final.ie").write_bytes(whole[:100])
    subtools(*SMALL, train_data, "ie")
    assert Path("ie/final.ie").read_bytes() == whole


def test_kaldis_own_extractor_is_kept_too(our_extractor, train_data):
    folder = shutil.copytree(our_extractor, Path("ie"), ignore=shutil.ignore_patterns("training.json"))
    (folder / "final.ie").rename(folder / "10.ie")
    (folder / "final.ie").symlink_to("10.ie")
    subtools(*SMALL, train_data, folder)
    assert Extractor.read(folder / "backup.1").id == Extractor.read(our_extractor).id


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"a": np.ones((900, 13))}, "vary in fewer than 40 dimensions"),
        ({"a": np.ones((900, 3))}, "spliced frames have only 21 dimensions"),
        ({"a": np.ones((900, 13)), "b": np.ones((900, 14))}, "the features have dimension"),
        ({"a": np.full((900, 13), np.nan)}, "data/feats.scp: a: "),
    ],
)
def test_unusable_features_are_refused(features, message):
    write("data/utt2spk", dict.fromkeys(features, "speaker"))
    kaldiio.save_ark("feats.ark", features, scp="data/feats.scp")
    assert message in refused(*SMALL, "data", "ie")
    assert not Path("ie/final.ie").exists()

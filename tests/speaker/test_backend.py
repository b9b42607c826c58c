"""The back end on made-up embeddings, against Kaldi, scikit-learn and the definitions."""

import re
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from helpers import arrays, refused, run, subtools, table, write
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from subtools.speaker import metrics
from subtools.speaker.backend import Backend, BackendOptions
from subtools.speaker.fitting import calibrate

DIM = 8  # Of the trained model.
AS_KALDI = "task: speaker\nbackend: {shrinkage: 0, speaker_variance: 0}"


def people(speakers, dim=DIM, seed=0, most=9):
    """Embeddings in runs, and the runs' lengths. Speakers differ most where their utterances do least."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(dim, dim))
    counts = np.append(most, rng.integers(1, most + 1, speakers - 1))
    voices = rng.normal(0, np.linspace(2, 0.3, dim), (speakers, dim)).repeat(counts, axis=0)
    return ((voices + rng.normal(0, np.linspace(0.4, 2, dim), voices.shape)) @ mixing + 3).astype(np.float32), counts


def save(name, speakers, seed):
    """A folder that serves as the data directory and as the embeddings."""
    rows, counts = people(speakers, seed=seed)
    utt2spk = {
        f"{name}{who:03d}-{take}": f"{name}{who:03d}" for who, count in enumerate(counts) for take in range(count)
    }
    write(f"{name}/utt2spk", utt2spk)
    kaldiio.save_ark(f"{name}/xvector.ark", dict(zip(utt2spk, rows)), scp=f"{name}/xvector.scp")
    subtools("data", "fix", name)
    subtools("data", "trials", name, f"{name}/trials")


@pytest.fixture
def sets(model):
    shutil.copytree(model, "model")
    for seed, (name, speakers) in enumerate({"train": 60, "dev": 40, "test": 40}.items()):
        save(name, speakers, seed)


def scored(*options, fit=()):
    subtools("speaker", "backend", *fit, "model", "train", "train")
    subtools("speaker", "score", *options, "model", "test/trials", "test", "test", "scores")
    return np.loadtxt("scores", usecols=2)


def all_pairs(backend, enroll, test):
    rows, columns = np.indices((len(enroll), len(test))).reshape(2, -1)
    return backend.scorer(enroll, np.ones(len(enroll), int), test)(rows, columns).reshape(len(enroll), -1)


@pytest.mark.parametrize("lda_dim", [0, 5])
@pytest.mark.parametrize("several", [False, True])
def test_plda_scores_are_kaldis(kaldi, sets, lda_dim, several):
    """Each tool trains its own LDA and PLDA, as in Kaldi's VoxCeleb recipe."""
    enrolments = table("test/spk2utt") if several else {utt: utt for utt in list(table("test/utt2spk"))[:40]}
    write("enrolments", enrolments)
    Path("test/trials").write_text("".join(f"{a} {b}\n" for b in table("test/utt2spk") for a in enrolments))
    Path("kaldi.yaml").write_text(AS_KALDI)
    ours = scored(*["--spk2utt=enrolments"] * several, fit=["--config=kaldi.yaml", f"--lda-dim={lda_dim}"])
    project = "ivector-transform lda.mat" if lda_dim else "copy-vector"
    kaldi(f"""
        ivector-mean scp:train/xvector.scp mean.vec
        ivector-subtract-global-mean scp:train/xvector.scp ark:centred.ark
        ivector-compute-lda --dim=5 ark:centred.ark ark:train/utt2spk lda.mat
        ivector-mean ark:enrolments scp:test/xvector.scp ark:means.ark ark:counts.ark
        reduce() {{
            ivector-subtract-global-mean mean.vec $1 ark:- | {project} ark:- ark:- | ivector-normalize-length ark:- $2
        }}
        reduce scp:train/xvector.scp ark:train.ark
        reduce ark:means.ark ark:a.ark; reduce scp:test/xvector.scp ark:b.ark
        ivector-compute-plda ark:train/spk2utt ark:train.ark plda
        ivector-plda-scoring --num-utts=ark:counts.ark plda ark:a.ark ark:b.ark test/trials kaldi_scores
    """)
    assert (np.loadtxt("scores", str)[:, :2] == np.loadtxt("kaldi_scores", str)[:, :2]).all()
    assert_allclose(ours, np.loadtxt("kaldi_scores", usecols=2), atol=2e-4)


@pytest.mark.parametrize(
    ("scoring", "cohort"), [("cosine", "speakers"), ("cosine", "utterances"), ("plda", "utterances")]
)
def test_score_normalisation_follows_its_definition(sets, scoring, cohort):
    train, test = (np.array(list(arrays(f"{name}/xvector.scp").values())) for name in ("train", "test"))
    counts = np.array([len(utts.split()) for utts in table("train/spk2utt").values()])
    means = np.array([run.mean(axis=0) for run in np.split(train, counts.cumsum()[:-1])])
    plain = Backend.fit(train, counts, BackendOptions(scoring=scoring))
    best = np.sort(all_pairs(plain, test, means if cohort == "speakers" else train))[:, -20:]
    standard = (all_pairs(plain, test, test) - best.mean(axis=1)) / best.std(axis=1)
    ours = scored(fit=[f"--scoring={scoring}", f"--cohort={cohort}", "--cohort-top=20"])
    assert_allclose(ours, (standard + standard.T)[np.triu_indices(len(test), 1)] / 2, atol=1e-3)


@given(
    speakers=st.integers(2, 12), most=st.integers(2, 5), dim=st.integers(1, 40), lda_dim=st.sampled_from([0, 3, 200]),
    shrinkage=st.sampled_from([None, 0, 1]), cohort=st.sampled_from(["none", "utterances"]),
    spread=st.sampled_from([0, 1]),
)  # fmt: skip
def test_any_small_set_gives_finite_symmetric_scores(speakers, most, dim, spread, **options):
    rows, counts = people(speakers, dim, most=most)
    backend = Backend.fit(spread * rows, counts, BackendOptions(**options))
    test = np.vstack([people(3, dim, seed=1)[0], backend.mean, np.zeros(dim)])
    scores = all_pairs(backend, test, test)
    assert np.isfinite(scores).all()
    assert not options["lda_dim"] or backend.projection.shape[1] == min(options["lda_dim"], speakers - 1, dim)
    if spread and options["shrinkage"] != 0 and options["cohort"] == "none":
        assert_allclose(scores, scores.T, atol=1e-4 * np.abs(scores).max() + 1e-4)


def test_with_few_speakers_the_defaults_beat_both_the_cosine_and_plain_plda():
    (train, counts), (test, sizes) = people(12, 48), people(60, 48, seed=1)
    owners, pairs = np.arange(60).repeat(sizes), np.triu_indices(len(test), 1)

    def eer(**options):
        scores = all_pairs(Backend.fit(train, counts, BackendOptions(**options)), test, test)[pairs]
        return metrics.equal_error_rate(*metrics.error_rates(scores, owners[pairs[0]] == owners[pairs[1]]))

    assert eer() < min(eer(scoring="cosine"), eer(shrinkage=0, speaker_variance=0))


def test_calibration_is_logistic_regression_and_finds_the_true_ratios():
    labels = np.arange(100_000) % 10 == 0
    scores = np.random.default_rng(0).normal(np.where(labels, 7, 1), 2)  # The ratio is 1.5 * score - 6.
    theirs = LogisticRegression(C=1e9, class_weight="balanced", tol=1e-8).fit(scores[:, None], labels)
    assert_allclose(calibrate(scores, labels), [theirs.coef_.item(), theirs.intercept_.item()], rtol=0.003)
    assert_allclose(calibrate(scores, labels), [1.5, -6], rtol=0.03)
    scale, offset = calibrate(np.array([0.0, 0.1, 0.9, 1]), np.array([False, False, True, True]))
    assert 0 < scale + offset < 2  # Four trials without an error prove little.


@pytest.mark.parametrize("fit", [["--scoring=cosine"], ["--cohort=utterances"]])
def test_calibration_carries_over_to_other_speakers(sets, fit):
    raw, ratios = scored(fit=fit), scored(fit=[*fit, "--held-out", "dev", "dev"])
    assert np.corrcoef(raw, ratios)[0, 1] > 0.999999
    labels = np.loadtxt("test/trials", str)[:, 2] == "target"
    ideal = metrics.cllr(np.polyval(calibrate(raw, labels), raw), labels)
    printed = subtools("speaker", "eval", "--calibrated", "--p-target=0.5", "test/trials", "scores")
    cost, cllr = map(float, re.search(r"actDCF (\S+), Cllr (\S+),", printed).groups())
    assert cllr == pytest.approx(ideal, abs=0.05) and metrics.cllr(0 * raw, labels) == pytest.approx(1)
    assert cost == pytest.approx((ratios[labels] <= 0).mean() + (ratios[~labels] > 0).mean(), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        ("--held-out train train", "", "must have new speakers, but the model has learnt from train000"),
        ("--held-out dev dev", "dev/trials", "`subtools data trials` makes it"),
        ("--held-out dev test", "", "no embedding for dev000-0"),
        ("--cohort speakers", "", "use a cohort of utterances"),
        ("--scoring pdla", "", "--scoring is 'pdla'"),
        ("--lda-dim -1", "", "--lda-dim is -1"),
        ("--set backend.lda_dim=3", "", "--set needs --config"),
        ("--config c.yaml --set backend.lda_dims=3", "", "did you mean lda_dim?"),
        ("--config c.yaml --set examples.speeds=[0.9,1]", "", "give `embed` the same --config"),
    ],
)
def test_mistakes_leave_the_back_end_as_it_was(sets, arguments, change, message):
    Path("c.yaml").write_text(AS_KALDI)
    if change:
        Path(change).unlink()
    before = Path("model/backend.safetensors").read_bytes()
    assert message in refused("speaker", "backend", *arguments.split(), "model", "train", "train")
    assert Path("model/backend.safetensors").read_bytes() == before


def test_unlabelled_data_fits_only_the_cosine(sets):
    write("train/utt2spk", {utt: utt for utt in table("train/utt2spk")})
    assert "some with several utterances" in refused("speaker", "backend", "model", "train", "train")
    assert np.abs(scored(fit=["--scoring=cosine"])).max() <= 1


def test_a_back_end_that_is_damaged_or_another_models(sets):
    score = ("speaker", "score", "model", "test/trials", "test", "test", "scores")
    content = (file := Path("model/backend.safetensors")).read_bytes()
    file.write_bytes(content[:-9])
    assert "backend.safetensors: damaged" in refused(*score)
    file.write_bytes(content)
    (description := Path("model/model.json")).write_text(description.read_text().replace('"id": "', '"id": "0'))
    assert "backend.safetensors: from another model" in refused(*score)


def test_other_speeds_are_new_speakers_and_do_not_retrain(trained):
    shutil.copytree(trained / "exp", "exp")
    config = ("--config", trained / "tiny.yaml", "--set=backend.speeds=[0.8, 1, 1.1]")
    assert "finished already" in subtools("train", config[2], config[1], trained / "data", "exp")
    subtools("speaker", "embed", *config, "exp/model", trained / "data", "out")
    assert {"sp0.8-s0-0", "s0-0", "sp1.1-s0-0"} < arrays("out/xvector.scp").keys()
    assert "48 embeddings of 12 speakers" in subtools(
        "speaker", "backend", *config, "exp/model", trained / "data", "out"
    )


def test_embeddings_in_any_of_kaldis_forms(sets):
    expected, vectors = scored(), arrays("test/xvector.scp")
    first = next(iter(vectors))

    def rescored(changed, **options):
        kaldiio.save_ark("test/other.ark", vectors | changed, scp="test/xvector.scp", **options)
        return run("speaker", "score", "model", "test/trials", "test", "test", "scores")

    for changed, options in [({first: vectors[first].astype(float)}, {}), ({}, {"text": True})]:
        assert rescored(changed, **options)[0] == 0
        assert_allclose(np.loadtxt("scores", usecols=2), expected, atol=1e-4)
    assert f"xvector.scp: {first}: shape (9,)" in rescored({first: np.ones(9, np.float32)})[2]
    assert "NaN" in rescored({first: vectors[first] * np.nan})[2]
    rescored({})
    Path("test/other.ark").write_bytes(Path("test/other.ark").read_bytes()[:-1])
    assert "truncated" in refused("speaker", "score", "model", "test/trials", "test", "test", "scores")


def test_a_model_remembers_whom_its_start_learnt_from(trained, model, data):
    write(data / "utt2spk", {utt: f"new-{speaker}" for utt, speaker in table(data / "utt2spk").items()})
    subtools("train", f"--set=start_from={model}", "--set=training.epochs=1", trained / "tiny.yaml", data, "exp")
    subtools("speaker", "embed", "exp/model", data, "out")
    held_out = ("--held-out", trained / "data", "out")
    assert "has learnt from s0" in refused("speaker", "backend", *held_out, "exp/model", data, "out")
    assert "speakers" not in subtools("model", "info", "exp/model")


def test_nothing_is_lost_unsaid(sets):
    scored(fit=["--held-out", "dev", "dev"])
    assert "warning: model: the old calibration" in subtools("speaker", "backend", "model", "train", "train")
    for other in ("dev/trials", "test/trials", "test/xvector.scp", "test/xvector.ark"):
        assert "not a score file" in refused("speaker", "score", "model", "test/trials", "test", "test", other)

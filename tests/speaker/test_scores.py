import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import arrays, refused, subtools, table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_curve

from subtools.speaker import metrics

TRIALS = "a b target\na c nontarget\nb c nontarget\nc d target\n"
SCORES = "a b 0.9\na c 0.5\nb c -1e-1\nc d 0.3\n"


def test_scores_are_kaldis_cosines(kaldi, model, data):
    shutil.copytree(model, "model")
    subtools("speaker", "embed", "model", data, "out")
    subtools("speaker", "backend", "--scoring=cosine", "model", data, "out")
    subtools("data", "trials", data, "trials")
    subtools("speaker", "score", "model", "trials", "out", "out", "scores")
    kaldi("""
        ivector-subtract-global-mean scp:out/xvector.scp ark:- |
            ivector-normalize-length --scaleup=false ark:- ark:u.ark
        cut -d' ' -f1,2 trials | ivector-compute-dot-products - ark:u.ark ark:u.ark kaldi_scores
    """)
    ours, theirs = np.loadtxt("scores", str), np.loadtxt("kaldi_scores", str)
    assert (ours[:, :2] == theirs[:, :2]).all() and len(ours) == 15
    assert_allclose(ours[:, 2].astype(float), theirs[:, 2].astype(float), atol=1e-5)


def test_a_new_model_scores_with_its_training_mean(trained, model):
    subtools("speaker", "embed", model, trained / "data", "out")
    Path("trials").write_text("1 s0-0 s0-1\n")
    subtools("speaker", "score", model, "trials", "out", "out", "scores")
    embeddings = arrays("out/xvector.scp")
    mean = np.mean([embeddings[utt] for utt in table(trained / "data/lists/train") if utt in embeddings], axis=0)
    a, b = embeddings["s0-0"] - mean, embeddings["s0-1"] - mean
    assert float(Path("scores").read_text().split()[2]) == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=0.02)

    Path("trials").write_text("s0-0 nobody\n")
    assert "no embedding for nobody" in refused("speaker", "score", model, "trials", "out", "out", "scores")
    assert Path("scores").read_text().startswith("s0-0 s0-1 ")


@given(rows=st.lists(st.tuples(st.integers(-8, 8), st.booleans()), max_size=60))
def test_rates_are_scikit_learns_even_with_ties(rows):
    scores, labels = map(np.array, zip(*rows, (1, True), (0, False)))
    false_alarms, hits, _ = roc_curve(labels, scores, drop_intermediate=False)
    rates = metrics.error_rates(scores.astype(float), labels)
    assert_allclose(rates, (1 - hits[::-1], false_alarms[::-1]), atol=1e-12)
    assert np.minimum(*rates).max() - 1e-9 <= metrics.equal_error_rate(*rates) <= np.maximum(*rates).min() + 1e-9
    assert metrics.min_dcf(*rates, 0.01, 1, 1) == pytest.approx((1 - hits + 99 * false_alarms).min())


def test_eer_is_kaldis(kaldi):
    labels = np.arange(20000) % 4 == 0
    scores = np.random.default_rng(0).normal(2 * labels, 1)
    Path("scores").write_text("".join(f"{s} {'target' if t else 'nontarget'}\n" for s, t in zip(scores, labels)))
    ours = 100 * metrics.equal_error_rate(*metrics.error_rates(scores, labels))
    assert ours == pytest.approx(float(kaldi("compute-eer scores")), abs=0.03)


@pytest.mark.parametrize(
    ("trials", "scores"),
    [
        (TRIALS, SCORES),
        ("1 a b\n0 a c\n0 b c\n1 c d", SCORES),
        ("\ufeff" + TRIALS.replace("\n", " \r\n\r\n").replace(" ", "\t"), SCORES.replace("\n", " extra\r\n")),
        (TRIALS, "x y 3\n" + "".join(reversed(SCORES.splitlines(keepends=True)))),
    ],
)
def test_eval(trials, scores):
    Path("trials").write_text(trials)
    Path("scores").write_text(scores)
    Path("results.json").write_text('{"dev": {"eer": 1}}')
    assert "EER 50.00%, minDCF(0.01) 0.500" in subtools("speaker", "eval", "--results=results.json", "trials", "scores")
    assert json.loads(Path("results.json").read_text()) == {"dev": {"eer": 1}, "test": {"eer": 50, "min_dcf": 0.5}}


@pytest.mark.parametrize(
    ("trials", "scores", "message"),
    [
        (TRIALS + "a d maybe\n", SCORES, "trials:5: expected `a b target|nontarget`"),
        (TRIALS + "a d\n", SCORES, "trials:5: 2 fields"),
        (TRIALS + "a d target\n", SCORES, "no score for the trial a d"),
        (TRIALS, SCORES.replace("0.5", "nan"), "scores:2:"),
        (TRIALS, SCORES.replace("0.5", "0,5"), "scores:2:"),
        (TRIALS, SCORES + "a b 0.1\n", "two different scores"),
        ("a b target\n", SCORES, "both target and nontarget"),
        ("a b\n", SCORES, "do not say which are targets"),
        ("", SCORES, "empty"),
    ],
)
def test_bad_lists(trials, scores, message):
    Path("trials").write_text(trials)
    Path("scores").write_text(scores)
    assert message in refused("speaker", "eval", "trials", "scores")


@pytest.mark.parametrize("content", ["[]", "3", "null", '"text"', "{"])
def test_results_that_are_no_object_are_left_alone(content):
    for name, text in {"trials": TRIALS, "scores": SCORES, "results.json": content}.items():
        Path(name).write_text(text)
    assert "results.json" in refused("speaker", "eval", "--results=results.json", "trials", "scores")
    assert Path("results.json").read_text() == content

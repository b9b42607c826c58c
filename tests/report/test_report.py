import base64
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from helpers import refused, run, subtools
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

from subtools.data.columns import Column
from subtools.data.trials import Trials
from subtools.report.trials import ScoreDetails

MARKUP = "<script>alert('&lt;')</script>{{7*7}}"


class Page(HTMLParser):
    """The tags, the text and the table rows, as a browser would read them."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.rows, self.text, self._cell = [], [], "", None
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self._cell = len(self.text)

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1].append(self.text[self._cell :])

    def handle_data(self, text):
        self.text += text

    @property
    def plots(self):
        return [attributes["alt"] for tag, attributes in self.tags if tag == "img"]


def experiment(path, task, **settings):
    (Path(path) / "model").mkdir(parents=True)
    Path(path, "config.yaml").write_text(yaml.safe_dump({"task": task, "seed": 0} | settings))
    return Path(path)


def verified(path, scores=(3, 1, -2, 2, -1, -3), **settings):
    path = experiment(path, "speaker", **settings)
    pairs = [f"a{number} {MARKUP}" for number in range(6)]
    Path("trials").write_text("".join(f"{int(number < 3)} {pair}\n" for number, pair in enumerate(pairs)))
    (path / "scores_test").write_text("".join(f"{pair} {score}\n" for pair, score in zip(pairs, scores)))
    subtools("speaker", "eval", "--details", "--results", path / "results.json", "trials", path / "scores_test")
    Path("trials").unlink()
    return path


def recognised(path, *flags, ref=f"u1 a b c\nu2 {MARKUP} b\nu3\nu4 d ***\n", hyp="u1 a x c\nu2 x\nu3 y\nu4 d ***\n"):
    path = experiment(path, "asr")
    Path("ref").write_text(ref)
    Path("hyp").write_text(hyp)
    outputs = ["--results", path / "results.json", "--alignments", path / "decode_test/per_utt"]
    subtools("asr", "wer", *flags, *outputs, "ref", "hyp")
    return path


def log(path, metric="loss", end=""):
    rows = [{"step": step, "split": "train", metric: 1 / step} for step in (1, 2, 3)]
    rows.append({"step": 3, "split": "valid", metric: float("nan")})
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + end)


def test_verification():
    log(exp := verified("exp"))
    assert run("report", exp) == (0, "", f"Report: {exp.resolve()}/report.html\n")
    page = Page("exp/report.html")
    assert ["test", "EER, %", "33.33"] in page.rows
    assert [row[0] for row in page.rows if MARKUP in row] == ["a2", "a1", "a0", "a3", "a4", "a5"]
    assert page.plots == ["Loss by step", "DET curve", "Histograms of target and nontarget scores"]
    for tag, attributes in page.tags:
        assert tag not in ("script", "link") and "href" not in attributes
        if "src" in attributes:
            svg = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"), validate=True)
            assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_recognition():
    (graph := recognised("exp") / "model/graph").mkdir()
    (graph / "graph.json").write_text('{"search": {"lm_weight": 1.25}}')
    subtools("report", "exp")
    page = Page("exp/report.html")
    assert ["search.lm_weight", "1.25"] in page.rows
    assert "Errors in 7 words 3 of 4 utterances are wrong" in page.text
    for row in (["Substitutions", "2", "28.57%"], ["Deletions", "1", "14.29%"], ["Insertions", "1", "14.29%"]):
        assert row in page.rows
    assert any(row[0] == "b → x" for row in page.rows) and ["y", "1"] in page.rows
    assert page.text.index("u2 2 wrong") < page.text.index("u1 1 wrong") and "u4" not in page.text
    assert MARKUP in page.text and "script" not in dict(page.tags)


def test_characters():
    subtools("report", recognised("exp", "--characters", ref="u 你好 世界\n", hyp="u 你号 世界\n"))
    assert "Errors in 4 characters" in (page := Page("exp/report.html")).text and ["好 → 号", "1"] in page.rows


def test_side_by_side():
    odd = "exp/$b_<i>é"
    verified("exp/a", network={"layers": [{"dim": 1}, {"dim": 2}]})
    verified(odd, (3, 2, 1, 0, 0, 0), network={"layers": [{"dim": 1}, {"dim": 3}]}, note=MARKUP)
    subtools("report", "exp/a", odd, recognised("other/a"), "exp/../exp/a")
    rows = Page("exp/comparison.html").rows
    assert ["test", "EER, %", "33.33", "0.00"] in rows and ["Set", "Figure", "other/a"] in rows
    first = rows.index(["Key", "exp/a", odd])
    assert rows[first + 1 : first + 3] == [["network.layers.1.dim", "2", "3"], ["note", "—", MARKUP]]
    assert ["seed", "0"] in rows and ["seed", "0", "0"] not in rows
    assert "exp/comparison.html" in subtools("report", *sorted(Path("exp").iterdir()))


def test_a_folder_of_experiments():
    verified("exp/a"), verified("exp/b")
    Path("exp/extractor").mkdir()
    assert "exp/comparison.html" in subtools("report", "exp")
    first = Path("exp/comparison.html").read_bytes()
    assert "exp/extractor: left out" in subtools("report", *sorted(Path("exp").iterdir()))
    assert Path("exp/comparison.html").read_bytes() == first and b"cannot be compared" not in first
    assert "exp/c: no such folder" in refused("report", "exp/a", "exp/c")
    assert "did you mean exp/a?" in refused("report", "exp/a/model")


def test_sets_of_one_name_and_other_data_are_not_ranked():
    subtools("report", recognised("a"), recognised("b", ref="u a\n", hyp="u a\n"))
    page = Page("comparison.html")
    assert "cannot be compared" in page.text and not any("best" in tag[1].get("class", "") for tag in page.tags)


def test_a_run_that_is_still_training():
    log(exp := experiment("exp", "asr"), "lfmmi", end='{"step": 4, "spl')
    (exp / "model").rmdir()
    subtools("report", exp, "--out", "pages/now.html")
    assert "has not finished training" in (page := Page("pages/now.html")).text and page.plots == [
        "LF-MMI loss by step"
    ]


def test_details_of_another_scoring_are_left_out():
    shutil.copy(verified("other", (3, 2, 1, 0, 0, 0)) / "results.json", verified("exp"))
    assert "left out" in subtools("report", "exp")
    assert not Page("exp/report.html").plots


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.yaml", None, "exp: not an experiment folder"),
        ("config.yaml", "a: [", "config.yaml: not a config"),
        ("metrics.jsonl", "[1]\n", "metrics.jsonl:1: expected"),
        ("results.json", '{"test": 4}', "results.json: expected"),
        ("scores_test.details.json", "{}", "details.json: missing key eer"),
        ("decode_test/per_utt", "u ref a\nu hyp a b\nu op C\nu #csid 1 0 0 0\n", "per_utt:1: expected"),
        ("decode_test/per_utt", "", "no reference words"),
        ("report.html", "<p>My notes", "is not a report"),
    ],
)
def test_bad_files(name, content, message):
    file = recognised("exp") / name
    file.unlink() if content is None else file.write_text(content)
    before = {path: path.read_bytes() for path in Path("exp").rglob("*") if path.is_file()}
    assert message in refused("report", "exp")
    assert before == {path: path.read_bytes() for path in Path("exp").rglob("*") if path.is_file()}


def test_torch_is_not_imported_and_a_second_run_gives_the_same_page():
    subtools("report", verified("exp"))
    first = Path("exp/report.html").read_bytes()
    code = "import sys, subtools.cli as c; sys.exit(c.execute(['report', 'exp']) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert Path("exp/report.html").read_bytes() == first


@given(st.integers(2, 20_000), st.sampled_from([0, 1, 6]), st.floats(0, 5))
def test_the_thinned_curve_follows_the_whole_one(count, decimals, separation):
    is_target = np.arange(count) % 5 == 0
    scores = (np.random.default_rng(count).normal(size=count) + separation * is_target).round(decimals)
    ids = Column(["a"], np.zeros(count, int))
    details = ScoreDetails.of(Trials(ids, ids, is_target), scores)
    false_alarms, hits, _ = roc_curve(is_target, scores, drop_intermediate=False)
    whole = np.column_stack([false_alarms, 1 - hits])[::-1]
    curve = np.array(details.curve)
    along = curve[:, 1] - curve[:, 0]
    drawn = np.column_stack([np.interp(whole[:, 1] - whole[:, 0], along, side) for side in curve.T])
    assert len(curve) < 1500 and (abs(drawn - whole) <= 0.06 * np.minimum(whole, 1 - whole) + 1e-9).all()
    assert np.array(details.histogram)[:, 1:].sum(0).tolist() == [is_target.sum(), (~is_target).sum()]
    rejected = scores <= details.threshold
    assert rejected[is_target].mean() + 1e-9 >= details.eer / 100 >= 1 - rejected[~is_target].mean() - 1e-9

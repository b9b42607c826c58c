"""Graphs and the search, on outputs that are made up or random."""

import gzip
import itertools
import json
import math
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from helpers import refused, snapshot, splits, subtools, table, write
from hypothesis import given
from hypothesis import strategies as st

from subtools.asr.biphones import Biphones
from subtools.asr.lang import Lang
from subtools.asr.search import Graph
from subtools.errors import UserError

# Homophones, a prefix of another word, a word that is silence, and one that cannot be said.
LEXICON = "TO 1.0 t u\nTWO 1.0 t u\nTWO(2) 0.5 t o\nTOOT 1.0 t u t\nOH 1.0 o\nHUSH 1.0 SIL\nZOO 1.0 z u\n"
UNIGRAMS = {"<s>": (-99, -0.3), "</s>": (-0.9, 0), "TO": (-0.6, -0.2), "TWO": (-0.8, -0.1), "TOOT": (-1.0, 0)}
UNIGRAMS |= {"OH": (-0.7, -0.4), "HUSH": (-1.5, 0), "ZOO": (-1.1, 0), "ALIEN": (-1.2, 0)}
BIGRAMS = {("<s>", "TWO"): -0.4, ("OH", "TWO"): -0.2, ("TO", "OH"): -0.3, ("TWO", "</s>"): -0.5, ("ALIEN", "OH"): -1}
ARPA = "\n".join(
    [
        f"\\data\\\nngram 1={len(UNIGRAMS)}\nngram 2={len(BIGRAMS)}\n\n\\1-grams:",
        *(f"{score}\t{word}\t{backoff}" for word, (score, backoff) in UNIGRAMS.items()),
        "\n\\2-grams:",
        *(f"{score}\t{' '.join(pair)}" for pair, score in BIGRAMS.items()),
        "\n\\end\\\n",
    ]
)
UNITS = Biphones(("SIL", "o", "t", "u"), (("<eps>", "t"), ("SIL", "o"), ("t", "u"), ("u", "t")))
OUTPUTS = UNITS.num_outputs


def make_model(folder, *flags):
    UNITS.write(folder / "model")
    (folder / "lexicon").write_text(LEXICON)
    (folder / "lm").write_text(ARPA)
    subtools("asr", "lang", folder / "lang", "--lexicon", folder / "lexicon", *flags)
    return subtools("asr", "graph", folder / "model", folder / "lang", folder / "lm")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    make_model(folder := tmp_path_factory.mktemp("graph"), "--silence-probability", 0.3)
    return folder


def load(folder=Path(), **options):
    return Graph.read(folder / "model/graph", folder / "model", OUTPUTS, **options)


def said(phones, margin=10.0):
    """Outputs that favour these phones, for two frames each."""
    columns = [output for unit in UNITS.units(phones.split()) for output in (2 * unit, 2 * unit + 1)]
    return margin * np.eye(OUTPUTS, dtype=np.float32)[columns]


def noise(seed, frames):
    return np.random.default_rng(seed).normal(0, 4, (frames, OUTPUTS)).astype(np.float32)


def best_score(lang, words, outputs, lm_weight, penalty):
    """By trying every pronunciation, silence and alignment."""
    pairs = itertools.pairwise(["<s>", *words, "</s>"])
    grammar = math.log(10) * sum(max(BIGRAMS.get((a, b), -99), UNIGRAMS[a][1] + UNIGRAMS[b][0]) for a, b in pairs)
    silence, best = {(): 0.7, ("SIL",): 0.3}, -math.inf
    row = [silence, *(choices for word in words for choices in (lang.lexicon[word], silence))]
    for choice in itertools.product(*(choices.items() for choices in row)):
        units = UNITS.units([phone for phones, _ in choice for phone in phones])
        for cuts in itertools.combinations(range(1, len(outputs)), len(units) - 1) if units else ():
            spans = zip(units, itertools.pairwise([0, *cuts, len(outputs)]))
            acoustic = sum(outputs[a, 2 * u] + outputs[a + 1 : b, 2 * u + 1].sum() for u, (a, b) in spans)
            best = max(best, acoustic / lm_weight + sum(math.log(p) for _, p in choice))
    return best + grammar - penalty * len(words)


@given(st.integers(0, 1000), st.integers(1, 4), st.sampled_from([0.5, 1, 2]), st.sampled_from([-2, 0, 1.5]))
def test_the_search_finds_the_best_sentence(shared, seed, frames, lm_weight, penalty):
    lang, outputs = Lang.read(shared / "lang"), noise(seed, frames)
    found = load(shared, lm_weight=lm_weight, insertion_penalty=penalty, beam=1000).decode(outputs)
    shortest = {"TO": 2, "TWO": 2, "TOOT": 3, "OH": 1, "HUSH": 1}
    sentences = (words for n in range(frames + 1) for words in itertools.product(shortest, repeat=n))
    fitting = [words for words in sentences if sum(map(shortest.get, words)) <= frames]
    scores = {words: best_score(lang, words, outputs, lm_weight, penalty) for words in fitting}
    assert scores[tuple(found)] == pytest.approx(max(scores.values()), abs=0.01)


@given(splits(noise(0, 200)))
def test_any_chunking_gives_the_same_words(shared, pieces):
    graph = load(shared, beam=6, max_active=5)
    search = graph.search()
    for piece in pieces:
        search.accept(piece)
        search.best()
    assert search.best().words == graph.decode(noise(0, 200)) != []


def test_partial_words_and_no_frames(shared):
    search = load(shared).search()
    assert search.best() == ([], [], 0)
    search.accept(said("t u t SIL"))
    assert search.best().words == ["TOOT"] and search.can_end(search.best())
    with pytest.raises(UserError, match="shape"):
        search.accept(np.zeros((3, OUTPUTS - 1)))
    with pytest.raises(UserError, match="not finite"):
        search.accept(np.full((3, OUTPUTS), np.nan))


def test_kaldi_decodes_the_graph_to_the_same_words(shared, kaldi):
    outputs = {f"u{seed}": noise(seed, 60) for seed in range(10)}
    kaldiio.save_ark("outputs.ark", outputs)
    kaldi(f"fstconvert --fst_type=vector {shared}/model/graph/HCLG.fst vector.fst")
    kaldi("decode-faster --acoustic-scale=0.5 --beam=15 vector.fst ark:outputs.ark ark,t:labels")
    graph = load(shared, lm_weight=2)
    expected = {utt: [graph.words[int(label)] for label in labels.split()] for utt, labels in table("labels").items()}
    assert {utt: graph.decode(matrix) for utt, matrix in outputs.items()} == expected


@pytest.mark.parametrize(
    "conversion", ["", "| fstconvert --fst_type=const", "| fstconvert --fst_type=const --fst_align"]
)
def test_an_outside_graph(kaldi, conversion):
    write("words.txt", {"<eps>": 0, "ONE": 7})
    Path("text").write_text("0 1 1 ONE\n1 1 2 <eps>\n1 0 3 <eps>\n0\n")
    kaldi(f"fstcompile --osymbols=words.txt --keep_osymbols text {conversion} > HCLG.fst")
    assert Graph.read(Path("HCLG.fst"), None, 3).decode(np.eye(3)[[0, 1, 2, 0, 2]] * 9) == ["ONE", "ONE"]
    with pytest.raises(UserError, match="input label 3, but the network has 2"):
        Graph.read(Path(), None, 2)
    write("words.txt", {"<eps>": 0, "ONE": 1})
    with pytest.raises(UserError, match="no word for the graph's output label 7"):
        Graph.read(Path(), None, 3)


def test_damaged_and_foreign_graphs_are_refused():
    make_model(Path())
    content = (path := Path("model/graph/HCLG.fst")).read_bytes()
    for damaged in (b"", b"0 1 1 1\n", content[:40], content[:-1], content[:-4] + b"\xff\xff\xff\x7f"):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=r"HCLG\.fst: "):
            load()
    Biphones(UNITS.monophones, UNITS.pairs[::-1]).write(Path("model"))
    with pytest.raises(UserError, match="other outputs"):
        load()


def test_what_is_left_out_is_reported_and_a_rebuild_only_follows_a_change():
    messages = make_model(Path(), "--silence-probability", 0)
    assert "not in the lexicon: ALIEN" in messages and "not trained on: ZOO" in messages
    assert load().decode(said("o SIL o")) == ["OH", "HUSH", "OH"]
    assert "up to date" in subtools("asr", "graph", "model", "lang", "lm", "--lm-weight", 1.5)
    assert load().options.lm_weight == 1.5 and load(lm_weight=0.7, beam=None).options.lm_weight == 0.7
    subtools("asr", "lang", "lang", "--lexicon", "lexicon")
    subtools("asr", "graph", "model", "lang", "lm")
    assert load().decode(said("o SIL o")) == ["OH", "OH"] and load().options.lm_weight == 1
    assert "choose another --out" in refused("asr", "graph", "model", "lang", "lm", "--out", "lang")
    assert "--beam" in refused("asr", "graph", "model", "lang", "lm", "--beam", 0)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(ARPA.encode()),
        ("\ufeff" + ARPA).replace("\n", " \r\n").encode(),
        ("The data starts at \\data\\\n\\1-grams:\n" + ARPA.replace("\t", "  ").rstrip()).encode(),
        ARPA.replace("-99", "-inf")
        .replace("ngram 2=", "ngram  2 = ")
        .replace("-0.5\tTWO </s>", "-0.5 TWO </s> 0")
        .encode(),
    ],
    ids=["gzip", "windows", "preamble", "lax"],
)
def test_arpa_files_as_people_save_them(shared, content):
    Path("lm").write_bytes(content)
    subtools("asr", "graph", shared / "model", shared / "lang", "lm", "--out", "graph")
    assert Path("graph/HCLG.fst").read_bytes() == (shared / "model/graph/HCLG.fst").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no \\data\\"),
        (ARPA[:-20], "lm:"),
        (ARPA.replace("\\end\\", ""), "truncated"),
        (ARPA.replace("ngram 2=5", "ngram 2=6"), "5 2-grams, but the header has 6"),
        (ARPA.replace("\\2-grams", "\\3-grams"), "expected \\2-grams:"),
        (ARPA.replace("-0.6", "nan"), "lm:8: expected a log probability"),
        (ARPA.replace("OH TWO", "OH"), "lm:18: expected a log probability, 2 words"),
        (ARPA.replace("HUSH", "TO"), "TO is listed twice"),
        (ARPA.replace("</s>", "END"), "must be among the 1-grams"),
        (ARPA.lower(), "no word can be recognised; 7 words are not in the lexicon"),
        (gzip.compress(ARPA.encode())[:-9], "gzip"),
    ],
    ids=itertools.count(),
)
def test_a_bad_arpa_file_leaves_the_graph(shared, content, message):
    shutil.copytree(shared / "model", "model")
    Path("lm").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert message in refused("asr", "graph", "model", shared / "lang", "lm")
    assert snapshot("model/graph") == snapshot(shared / "model/graph")


def test_a_huge_back_off_weight_does_not_outvote_the_audio(shared):
    Path("lm").write_text(ARPA.replace("OH\t-0.4", "OH\t8"))
    assert "1 log back-off" in subtools("asr", "graph", shared / "model", shared / "lang", "lm", "--out", "graph")
    assert Graph.read(Path("graph"), None, OUTPUTS).decode(said("t u t SIL", 4)) == ["TOOT"]


def test_a_lang_of_graphemes_spells_the_words_of_the_language_model():
    write("text", {"u": "to out"})
    Path("sentences").write_text("toot too\nout\n")
    UNITS.write(Path("model"))
    subtools("asr", "lang", "lang", "--text", "text")
    subtools("asr", "lm", "--no-ids", "--lang", "lang", "sentences", "lm.gz")
    subtools("asr", "graph", "model", "lang", "lm.gz")
    assert load().decode(said("t o o t SIL t o")) == ["toot", "to"]


def test_tuning_stores_the_weights_that_remove_insertions():
    make_model(Path())
    described = {"format": 1, "task": "asr", "id": "", "frontend": {}, "network": {}, "outputs": OUTPUTS}
    Path("model/model.json").write_text(json.dumps(described))
    doubtful = said("t u t SIL o")
    doubtful[-2:, 2 * UNITS.unit("t", "SIL") + 1] = 8.2  # The silence may almost as well go on.
    Path("outputs").mkdir()
    kaldiio.save_ark("outputs.ark", {"a": doubtful, "b": said("o t o")}, scp="outputs/output.scp")
    write("dev/text", {"a": "TOOT", "b": "OH TWO"})
    assert load().decode(doubtful) == ["TOOT", "OH"]
    assert "WER 0.00% on 2 utterances; 1 and 0 give 33.33%" in subtools("asr", "tune", "model", "dev", "outputs")
    assert load().decode(doubtful) == ["TOOT"]
    assert json.loads(Path("model/graph/graph.json").read_text())["search"] == load().options.model_dump()
    write("dev/text", {"a": "TOOT", "c": "OH"})
    assert "no outputs for c" in refused("asr", "tune", "model", "dev", "outputs")

import math
import random
from pathlib import Path

import pytest
from helpers import refused, snapshot, subtools, table, write

from subtools.asr.lang import Lang

CLEAN = "A AH\nA EY\nCAFÉ K AE F EY\n"


def make(lexicon, *flags, folder="lang"):
    Path("lexicon").write_bytes(lexicon.encode())
    subtools("asr", "lang", folder, "--lexicon", "lexicon", *flags)
    return Lang.read(Path(folder))


@pytest.mark.parametrize(
    "lexicon",
    [
        "\ufeffCAFÉ\tK AE F EY \r\n\r\nA  AH\r\nA(2) EY",
        ";;; CMUdict\nA AH # weak\nA(1) EY\nA(2) EY\nCAFÉ K AE F EY\n<s> SIL\n</s> SIL\n",
        "# my A lexicon\n#\nA\tAH\nA\tEY\nCAFE\u0301\tK AE F EY\n",
        "A 1 0.2 1 1.1 AH\nA 1 1 1 0.9 EY\nCAFÉ 1.0 0.5 1 1 K AE F EY\n",
        "A 1 AH\nA 1 EY\nCAFÉ 1e0 K AE F EY\n",
        "A 1.0 0.2 1.1 0.9 AH\nA EY\nCAFÉ 1.0 K AE F EY\n",
    ],
)
def test_lexicons_as_people_save_them(lexicon):
    make(CLEAN, folder="clean")
    assert make(lexicon).lexicon["A"] == {("AH",): 1, ("EY",): 1}
    assert snapshot("lang") == snapshot("clean")


def test_numbers_may_be_phones_and_the_lexicons_own_silence_and_unknown_word_are_used():
    lang = make("a 1 2\nb 2\n<unk> spn\n!sil sil\n")
    assert lang.lexicon["a"] == {("1", "2"): 1}
    assert (lang.options.unknown_word, lang.phones) == ("<unk>", ["<eps>", "sil", "1", "2", "spn"])


def test_frequent_words_get_phones_of_their_own():
    write("text", {"u": "A CAFÉ A !SIL !SIL <UNK> <UNK>"})
    lexicon = make(CLEAN + "!SIL SIL\n", "--text=text", "--own-phones=2").lexicon
    assert lexicon == make(CLEAN + "!SIL SIL\n", folder="plain").lexicon | {"A": {("AH@A",): 1, ("EY@A",): 1}}


def test_a_word_may_begin_with_a_hash_or_be_decomposed():
    lang = make(CLEAN + "# K AE SH\n")
    assert list(lang.pronounce("#")) == [("K", "AE", "SH")] and lang.pronounce("CAFE\u0301")


def test_kaldis_lang_directory_is_not_replaced():
    write("lang/words.txt", {"<eps>": 0})
    Path("lexicon").write_text(CLEAN)
    assert "did not write" in refused("asr", "lang", "lang", "--lexicon", "lexicon")
    assert snapshot("lang") == {"words.txt": b"<eps> 0\n"}


def test_word_positions():
    assert list(make(CLEAN, "--position-dependent").pronounce("CAFÉ")) == [("K_B", "AE_I", "F_I", "EY_E")]
    assert {"AH_S", "SIL"} < table("lang/phones.txt").keys()


@pytest.mark.parametrize(
    ("lexicon", "flags", "message"),
    [
        ("A AH\nB\n", "", "lexicon:2: the word B has no phones"),
        ("A\tAH\nnew york\tn u\n", "", "lexicon:2: the word `new york` has a space"),
        ("A 0.5 0.5 AH\n", "", "one number or four"),
        ("A 0.5\n", "", "has no phones"),
        ("A -0.5 AH\n", "", "lexicon:1: the probability of A is -0.5"),
        ("A <eps>\n", "", "reserved"),
        ("\n", "", "no words"),
        (CLEAN, "--silence-probability=1", "--silence-probability"),
        (CLEAN, "--own-phones=2", "needs --text"),
        (CLEAN, "--unknown-word=<s>", "reserved"),
        (CLEAN.lower(), "--text=text", "3 of 3 words (100.00%) are not in the lexicon"),
    ],
)
def test_a_bad_lexicon_is_refused(lexicon, flags, message):
    Path("lexicon").write_text(lexicon)
    write("text", {"u": "A A B"})
    assert message in refused("asr", "lang", "lang", "--lexicon", "lexicon", *flags.split())
    assert not Path("lang").exists()


def test_the_rate_of_unknown_words_and_graphemes():
    make(CLEAN)
    write("data/text", {"u": "A\u3000A\u00a0A CAFE\u0301", "v": "", "w": "A [noise] A A"})
    assert "1 of 8 words (12.50%)" in subtools("asr", "lang", "lang", "--lexicon", "lexicon", "--text", "data")
    assert "outside lang" in refused("asr", "lang", "lang", "--lexicon", "lang/lexiconp.txt")
    subtools("asr", "lang", "lang", "--text", "data")
    assert Lang.read(Path("lang")).phones == ["<eps>", "SIL", "A", "C", "F", "SPN", "É"]


def read_arpa(path):
    rows = [line.split("\t") for line in Path(path).read_text().splitlines() if "\t" in line]
    return {tuple(row[1].split()): (float(row[0]), float([*row, 0][2])) for row in rows}


def probability(model, history, word):
    if (*history, word) in model:
        return 10 ** model[*history, word][0]
    return 10 ** model.get(history, (0, 0))[1] * probability(model, history[1:], word)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_trained_model_is_a_distribution_over_the_langs_words(kaldi, order):
    rng, words = random.Random(0), [f"词{n}" for n in range(30)]
    make("".join(f"{word} a\n" for word in words))
    weights = [1 / rank for rank in range(1, 22)]
    write("text", {n: " ".join(rng.choices([*words[:20], "odd"], weights, k=n % 7)) for n in range(90)})
    command = "asr", "lm", "--order", order, "--lang", "lang", "text", "lm"
    subtools(*command)
    model, vocabulary = read_arpa("lm"), [*words, "<UNK>", "</s>"]
    assert {ngram[0] for ngram in model if len(ngram) == 1} == {*vocabulary, "<s>"}
    for history in [(), *(ngram for ngram in model if len(ngram) < order and ngram[-1] != "</s>")]:
        assert math.fsum(probability(model, history, word) for word in vocabulary) == pytest.approx(1, abs=1e-5)
    assert 0 < probability(model, (), words[-1]) < min(probability(model, (), word) for word in words[:20])
    kaldi("arpa2fst lm G.fst")
    assert "up to date" in subtools(*command)
    assert "replace its own input" in refused("asr", "lm", ".", "text")

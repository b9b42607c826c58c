import json
import random
import re
from pathlib import Path

import pytest
from helpers import refused, subtools, write


def test_counts_and_interval_are_kaldis(kaldi):
    rng, words = random.Random(0), ["a", "to", "the", "naïve", "你好"]
    references = {f"u{n}": rng.choices(words, k=n % 12) for n in range(300)}

    def garble(word):
        return rng.choices([word, "", rng.choice(words), f"{word} {rng.choice(words)}"], [12, 1, 1, 1])[0]

    hypotheses = {utt: " ".join(map(garble, text)) for utt, text in references.items()}
    for name, texts in (("ref", {utt: " ".join(text) for utt, text in references.items()}), ("hyp", hypotheses)):
        write(name, texts)
        write(f"{name}.chars", {utt: " ".join(text.replace(" ", "")) for utt, text in texts.items()})
    wer, cer, ser = subtools("asr", "wer", "ref", "hyp").splitlines()
    theirs = kaldi("compute-wer ark:ref ark:hyp").splitlines()
    assert wer.startswith(theirs[0]) and ser == theirs[1]
    assert cer[4:].startswith(kaldi("compute-wer ark:ref.chars ark:hyp.chars").splitlines()[0][4:])
    interval = re.search(r"\[ (\S+), (\S+) \]", kaldi("compute-wer-bootci ark:ref ark:hyp")).groups()
    assert list(map(float, wer.split()[-3::2])) == pytest.approx(list(map(float, interval)), abs=0.06)


def test_a_tag_is_one_character():
    write("ref", {"u": "你好 世界"})
    write("hyp", {"u": "你好 <UNK>"})
    assert "%CER 50.00" in subtools("asr", "wer", "ref", "hyp")


def test_alignments_and_results():
    write("data/text", {"a": "the\u3000big cat", "b": "", "c": "你好 café"})
    write("hyp", {"c": "你 好 cafe\u0301", "b": "uh", "a": "the bat", "extra": "x"})
    Path("results.json").write_text('{"dev": {"wer": 1}}')
    printed = subtools("asr", "wer", "data", "hyp", "--alignments", "per_utt", "--results", "results.json")
    assert "[ 5 / 5, 2 ins, 1 del, 2 sub ]" in printed and "not scored, for want of a reference: extra" in printed
    assert json.loads(Path("results.json").read_text()) == {"dev": {"wer": 1}, "test": {"wer": 100, "cer": 33.333}}
    assert Path("per_utt").read_text().splitlines()[4:8] == ["b ref  ***", "b hyp  uh", "b op   I", "b #csid 0 0 1 0"]
    subtools("asr", "wer", "data", "hyp", "--alignments", "per_utt", "--characters")
    assert Path("per_utt").read_text().splitlines()[-3:-1] == ["c hyp  你  好  c  a  f  é", "c op   C   C   C  C  C  C"]


@pytest.mark.parametrize(
    ("reference", "flags", "message"),
    [
        ({"a": "x", "b": "y"}, "", "no hypothesis for b"),
        ({"a": ""}, "", "no words"),
        ({"a": "x"}, "--alignments hyp", "replace its own input"),
        ({"a": "x " * 15_001}, "--alignments out", "limit for alignments"),
    ],
)
def test_refusals(reference, flags, message):
    write("ref", reference)
    write("hyp", {"a": "x"})
    assert message in refused("asr", "wer", "ref", "hyp", "--results", "results.json", *flags.split())
    assert Path("hyp").read_text() == "a x\n" and not Path("results.json").exists()


def test_tables_in_different_cases_are_refused():
    write("ref", {"u": "ONE TWO THREE FOUR"})
    write("hyp", {"u": "one two three five"})
    assert "in another case: one" in refused("asr", "wer", "ref", "hyp")
    write("hyp", {"u": "One Two Three FOUR"})
    assert subtools("asr", "wer", "ref", "hyp").startswith("%WER 75.00")

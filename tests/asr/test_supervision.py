import itertools
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from subtools.asr.biphones import Biphones
from subtools.asr.lang import Lang
from subtools.asr.phone_lm import Counts, PhoneLm
from subtools.asr.supervision import Supervision, SupervisionOptions
from subtools.errors import UserError

# So few phones that variants, neighbours and optional silence often spell the same string.
PRONUNCIATIONS = st.lists(st.sampled_from(["a", "b", "SIL"]), min_size=1, max_size=2).map(tuple)
VARIANTS = st.dictionaries(PRONUNCIATIONS, st.sampled_from([1.0, 0.3]), min_size=1, max_size=2)
LANGS = st.builds(
    Lang.create,
    st.fixed_dictionaries(dict.fromkeys("XYZ", VARIANTS)),
    silence_probability=st.sampled_from([0.5, 0]),
    position_dependent=st.booleans(),
)
TRANSCRIPTS = st.lists(st.lists(st.sampled_from("XYZ"), max_size=3), min_size=1, max_size=6).filter(any)
OPTIONS = st.builds(
    SupervisionOptions,
    biphones=st.integers(0, 6),
    min_biphone_count=st.just(1),
    phone_lm_order=st.integers(2, 5),
    phone_lm_min_phones=st.just(0),
    phone_lm_ngrams=st.sampled_from([0, 4, 12, 1000]),
) | st.just(SupervisionOptions(min_biphone_count=1, phone_lm_order=2, word_loop=True))


def paths(acceptor, frames):
    """The total weight of each sequence of outputs."""
    alive = Counter({(0, ()): 1.0})
    for _ in range(frames):
        alive, before = Counter(), alive
        for (state, outputs), weight in before.items():
            for arc in np.flatnonzero(acceptor.source == state):
                alive[acceptor.destination[arc], (*outputs, acceptor.output[arc])] += weight * acceptor.weight[arc]
    ended = Counter()
    for (state, outputs), weight in alive.items():
        ended[outputs] += weight * acceptor.final[state]
    return +ended


def phone_strings(lang, words):
    silence = [(), ("SIL",)] if lang.options.silence_probability else [()]
    row = [silence, *(choices for word in words for choices in (lang.pronounce(word), silence))]
    return {sum(choice, ()) for choice in itertools.product(*row)} if words else {("SIL",)}


def alignments(units, frames):
    for cuts in itertools.combinations(range(1, frames), len(units) - 1):
        lengths = np.diff([0, *cuts, frames])
        yield tuple(output for unit, n in zip(units, lengths) for output in [2 * unit] + [2 * unit + 1] * (n - 1))


@given(LANGS, TRANSCRIPTS, OPTIONS, st.integers(1, 5))
def test_a_numerator_is_the_part_of_the_denominator_that_spells_the_words(lang, transcripts, options, frames):
    supervision = Supervision.estimate(lang, transcripts, options)
    denominator = supervision.denominator()
    assert_allclose(np.bincount(denominator.source, denominator.weight) + denominator.final, 1, rtol=1e-5)
    assert set(denominator.output) == set(range(supervision.biphones.num_outputs))
    everything = paths(denominator, frames)
    for words in transcripts:
        strings = phone_strings(lang, words)
        expected = {path for string in strings for path in alignments(supervision.biphones.units(string), frames)}
        assert paths(supervision.numerator(words), frames) == pytest.approx({p: everything[p] for p in expected}, 1e-5)
        assert supervision.min_frames(words) == min(map(len, strings))


def log_probability(lm, phones):
    state, total = 0, 0.0
    for phone in [*phones, 0]:
        state, probability = lm.arcs[state][phone]
        total += math.log(probability)
    return total


def phone_lm(sentences, order, budget):
    return PhoneLm.estimate(Counts.of([[[(tuple(phones), 1.0)]] for phones in sentences], 7, order), budget)


SENTENCES = [np.random.default_rng(seed).integers(1, 7, 2 + seed % 9).tolist() for seed in range(200)]


@pytest.mark.parametrize("order", [2, 3])
def test_the_phone_lm_is_kaldis(kaldi, order):
    Path("phones").write_text("".join(f"u{n} {' '.join(map(str, phones))}\n" for n, phones in enumerate(SENTENCES)))
    options = f"--ngram-order={order} --no-prune-ngram-order={order} --num-extra-lm-states=0"
    lines = [line.split() for line in kaldi(f"chain-est-phone-lm {options} ark:phones - | fstprint").splitlines()]
    arcs = {(line[0], int(line[2])): (line[1], float([*line, 0][4])) for line in lines if len(line) > 2}
    arcs |= {(line[0], 0): (None, float([*line, 0][1])) for line in lines if len(line) <= 2}
    ours = phone_lm(SENTENCES, order, 10**6)
    for phones in SENTENCES:
        state, cost = lines[0][0], 0.0
        for phone in [*phones, 0]:
            state, step = arcs[state, phone]
            cost += step
        assert log_probability(ours, phones) == pytest.approx(-cost, abs=1e-3)


def test_a_larger_budget_buys_likelihood_and_is_kept():
    budgets = [0, 30, 200, 800]
    models = [phone_lm(SENTENCES, 4, budget) for budget in budgets]
    assert all(len(lm.source) <= len(models[0].source) + budget for lm, budget in zip(models, budgets))
    assert (np.diff([sum(log_probability(lm, phones) for phones in SENTENCES) for lm in models]) > 0).all()


def test_counts_are_expectations():
    counts = Counts.of([[[((1,), 0.75), ((2,), 0.25)], [((), 0.6), ((3,), 0.4)]]], base=10, order=2)
    expected = {1: 0.75, 2: 0.25, 13: 0.3, 23: 0.1, 10: 0.45, 20: 0.15, 30: 0.4}
    assert dict(zip(counts.codes.tolist(), counts.counts)) == pytest.approx(expected)


@given(st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple), min_size=1), st.integers(1, 4))
def test_the_word_loop_counts_as_the_sentence_written_out(strings, length):
    word, pause, edge = [(phones, 1 / len(strings)) for phones in strings], [((), 0.7), ((1,), 0.3)], [((1,), 1.0)]
    ours = Counts.of_word_loop(word, pause, edge, 5, length)
    expected = Counts.of([[edge, word, *[pause, word] * (length - 1), edge]], 5, 2)
    counted = {code: count for code, count in zip(ours.codes, ours.counts) if count}
    assert counted == pytest.approx(dict(zip(expected.codes, expected.counts)))


def test_a_tiny_corpus_gets_a_bigram_by_default():
    lang, transcripts = Lang.create({"X": {("a", "b", "c"): 1}, "Y": {("d", "b", "a"): 1}}), [["X", "Y"], ["Y"]]
    default, bigram, forced = (
        Supervision.estimate(lang, transcripts, SupervisionOptions(**options)).phone_lm.arcs
        for options in ({}, {"phone_lm_order": 2}, {"phone_lm_min_phones": 0})
    )
    assert [arcs.keys() for arcs in default] == [arcs.keys() for arcs in bigram] and len(forced) > len(bigram)


def test_a_word_loop_admits_unseen_words_and_pairs_but_no_untrained_phone():
    lang = Lang.create({word: {tuple(word): 1.0} for word in ("ab", "c", "ba", "d")}, silence_probability=0)
    plain, loop = (
        Supervision.estimate(lang, [["ab", "c"]], SupervisionOptions(phone_lm_order=2, word_loop=on))
        for on in (False, True)
    )
    assert loop.biphones == plain.biphones
    assert paths(loop.numerator(["c", "ba", "ab"]), 5)
    for supervision, words in ((plain, ["c", "ab"]), (loop, ["d"])):
        with pytest.raises(UserError, match="made without"):
            supervision.numerator(words)
    with pytest.raises(UserError, match="phone_lm_order 2"):
        SupervisionOptions.parse({"word_loop": True}, "a.yaml")


def test_rare_biphones_share_a_monophone_that_has_data():
    counts = {("a", "x"): 90, ("b", "x"): 60, ("c", "x"): 8, ("d", "x"): 7, ("a", "y"): 500, ("b", "y"): 40}
    table = Biphones.choose(counts, most=10, min_count=10)
    assert table.pairs == (("a", "x"), ("a", "y"), ("b", "x"))
    assert table.unit("c", "x") == table.unit("never", "x") != table.unit("a", "x")
    assert Biphones.choose(counts, most=1, min_count=10).pairs == (("a", "y"),)


def test_the_denominator_of_many_phones_grows_with_the_bigrams():
    words = [f"w{n}" for n in range(60)]
    lang = Lang.create({word: {(word,): 1.0} for word in words}, silence_probability=0)
    transcripts = np.random.default_rng(0).choice(words, (1000, 30)).tolist()
    supervision = Supervision.estimate(lang, transcripts, SupervisionOptions(min_biphone_count=5, phone_lm_order=2))
    assert len(supervision.biphones.pairs) == 1500
    assert len(supervision.denominator().source) < 3 * 61 * 61


def test_unknown_words_and_a_round_trip(tmp_path):
    lang = Lang.create({"X": {("a", "b"): 1.0, ("b",): 0.1}, "Y(2)": {("1",): 1.0}})
    made = Supervision.estimate(lang, [["X", "X", "what"], ["X"], []], SupervisionOptions())
    assert made.biphones.monophones == ("SIL", "SPN", "a", "b")
    made.write(tmp_path)
    read = Supervision.read(tmp_path)
    assert (read.pronounce.lang.id, read.biphones) == (lang.id, made.biphones)
    for ours, theirs in zip(made.numerator(["X", "X", "what"]), read.numerator(["X", "X", "<UNK>"])):
        assert_array_equal(ours, theirs)
    with pytest.raises(UserError, match="made without"):
        made.numerator(["Y(2)"])

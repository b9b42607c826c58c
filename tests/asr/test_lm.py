from pathlib import Path

import pytest
from helpers import subtools
from hypothesis import example, given
from hypothesis import strategies as st

SENTENCES = st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=6).map(" ".join), min_size=1, max_size=30)


@given(sentences=SENTENCES, order=st.integers(1, 4))
@example(sentences=[f"{x} {y}" for x in "abc" for y in "abc"], order=2)  # No word is left to back off for.
def test_probabilities_sum_to_one_and_backing_off_never_pays(sentences, order):
    Path("text").write_text("\n".join(sentences))
    subtools("asr", "lm", "--no-ids", "--order", order, "text", "lm")
    rows = [line.split("\t") for line in Path("lm").read_text().splitlines() if "\t" in line]
    listed = {tuple(row[1].split()): 10 ** float(row[0]) for row in rows}
    weights = {tuple(row[1].split()): 10 ** float(row[2]) for row in rows if len(row) == 3}

    def probability(ngram):
        return listed[ngram] if ngram in listed else backed_off(ngram)

    def backed_off(ngram):
        return weights.get(ngram[:-1], 1) * probability(ngram[1:])

    for history in [(), *weights]:
        ngrams = [history + word for word in listed if len(word) == 1]
        assert sum(map(probability, ngrams)) == pytest.approx(1, abs=1e-5)
        assert not history or all(backed_off(ngram) <= probability(ngram) * 1.00001 for ngram in ngrams)

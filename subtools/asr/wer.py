"""Word and character error rates."""

import math
import unicodedata
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import kaldialign

from subtools.asr.lang import composed, is_tag
from subtools.errors import UserError, some_of

GAP = "***"
MAX_ALIGNED = 15_000  # Words or characters in an utterance. An alignment's memory is the square of this.


class Errors(NamedTuple):
    insertions: int
    deletions: int
    substitutions: int
    length: int  # Of the references.
    interval: float  # Half the width of the rate's 95% confidence interval.
    wrong_utterances: int

    @property
    def total(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def rate(self) -> float:
        """In percent."""
        return 100 * self.total / self.length

    def describe(self) -> str:
        kinds = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        bounds = f"{max(self.rate - self.interval, 0):.2f} to {self.rate + self.interval:.2f}"
        return f"{self.rate:.2f} [ {self.total} / {self.length}, {kinds} ] 95% interval {bounds}"


def check_case(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> None:
    """Tables in different cases would score about 100%, whatever was heard."""
    said, heard = ({word for text in table.values() for word in text.split()} for table in (references, hypotheses))
    folded = {word.lower() for word in said}
    recased = sorted(word for word in heard - said if word.lower() in folded)
    if len(recased) > max(2, 10 * len(said & heard)):
        raise UserError(f"the references have these words in another case: {some_of(recased)}; give both the same")


def count_errors(references: Mapping[str, str], hypotheses: Mapping[str, str], characters: bool = False) -> Errors:
    """The interval is the limit of Bisani and Ney's bootstrap over utterances, as that of a ratio of two sums."""
    rows = []
    for _, reference, hypothesis in _pairs(references, hypotheses, characters):
        edits = kaldialign.edit_distance(reference, hypothesis) if reference != hypothesis else {}
        rows.append((edits.get("ins", 0), edits.get("del", 0), edits.get("sub", 0), len(reference)))
    if not any(row[3] for row in rows):
        raise UserError("the references hold no words")
    insertions, deletions, substitutions, length = map(sum, zip(*rows))
    rate = (insertions + deletions + substitutions) / length
    deviation = math.hypot(*(sum(row[:3]) - rate * row[3] for row in rows)) / length
    return Errors(insertions, deletions, substitutions, length, 196 * deviation, sum(any(row[:3]) for row in rows))


def alignments(references: Mapping[str, str], hypotheses: Mapping[str, str], characters: bool = False) -> Iterator[str]:
    """Four lines for each utterance, as in Kaldi's wer_details/per_utt."""
    for utt, reference, hypothesis in _pairs(references, hypotheses, characters):
        if (longest := max(len(reference), len(hypothesis))) > MAX_ALIGNED:
            raise UserError(f"utterance {utt} is {longest} symbols long, and the limit for alignments is {MAX_ALIGNED}")
        pairs = kaldialign.align(reference, hypothesis, "")
        operations = ["C" if said == heard else "I" if not said else "D" if not heard else "S" for said, heard in pairs]
        columns = [("ref", "hyp", "op")] + [(r or GAP, h or GAP, op) for (r, h), op in zip(pairs, operations)]
        widths = [max(map(_width, column)) for column in columns]
        for row in zip(*columns):
            yield f"{utt} " + "  ".join(cell + " " * (n - _width(cell)) for cell, n in zip(row, widths)).rstrip() + "\n"
        yield f"{utt} #csid {' '.join(str(operations.count(operation)) for operation in 'CSID')}\n"


def _pairs(
    references: Mapping[str, str], hypotheses: Mapping[str, str], characters: bool
) -> Iterator[tuple[str, list[str], list[str]]]:
    if missing := [utt for utt in references if utt not in hypotheses]:
        raise UserError(f"no hypothesis for {some_of(missing)}")

    def symbols(text: str) -> list[str]:
        words = composed(text).split()
        return [part for word in words for part in ([word] if is_tag(word) else word)] if characters else words

    return ((utt, symbols(references[utt]), symbols(hypotheses[utt])) for utt in sorted(references))


def _width(text: str) -> int:
    """In a terminal's columns."""
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)

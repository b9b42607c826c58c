"""Transcripts as they are spoken. Otherwise `Yes.` and `yes` are two words, and the full stop is a sound."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from subtools.asr.lang import composed
from subtools.data.tables import Table
from subtools.errors import some_of

TAG = re.compile(r"(<[^<>\s]+>|\[[^][\s]+])")
SPOKEN = "%&#@"  # Unicode counts these as punctuation.
JOINERS = "'-_\u00b7\u05f3\u05f4"  # Inside a word they belong to it. The last three are Catalan's and Hebrew's.
APOSTROPHES = str.maketrans("\u2018\u2019", "''")
DOTTED_I, DOTLESS_I = "\u0130", "\u0131"  # Turkish's capital of i, and its small letter of I.


def is_punctuation(char: str) -> bool:
    return unicodedata.category(char)[0] == "P" and char not in SPOKEN


def without_punctuation(word: str) -> list[str]:
    is_mark = list(map(is_punctuation, word))

    def belongs(at: int) -> bool:
        is_inside = 0 < at < len(word) - 1 and not (is_mark[at - 1] or is_mark[at + 1])
        return is_inside and (word[at] in JOINERS or (word[at - 1] + word[at + 1]).isdigit())

    return "".join(" " if is_mark[at] and not belongs(at) else char for at, char in enumerate(word)).split()


def plain_texts(tables: Sequence[Table], lexicon: Collection[str]) -> list[Table]:
    """Words get the lexicon's case, or else lower case unless all are in capitals. Tags such as <noise> stay."""
    texts = [text for table in tables for text in table.values()]
    has_lower = any(char.islower() for text in texts for char in TAG.sub("", text))
    letters = Counter(composed("".join(texts)))
    is_turkish = 5 * (letters[DOTTED_I] + letters[DOTLESS_I]) > letters["i"] + letters["I"]  # Not for a name or two.

    def lower(word: str) -> str:
        return word.replace(DOTTED_I, "i").replace("I", DOTLESS_I if is_turkish else "i").lower()

    listed = {lower(word): word for word in sorted(lexicon)}

    def cased(word: str) -> str:
        return word if word in lexicon else listed.get(lower(word), lower(word) if has_lower else word)

    def plain(word: str) -> list[str]:
        if word in lexicon or TAG.fullmatch(word):
            return [word]
        parts = without_punctuation(word := word.translate(APOSTROPHES))
        kept = word.strip("".join(char for char in word if is_punctuation(char) and char not in "'."))
        if parts and (parts != [kept.rstrip(".")] or lower(parts[0]) not in listed):  # As in 'em, U.S. and Mr.
            parts = next(([form] for form in (kept, kept.rstrip(".")) if lower(form) in listed), parts)
        return list(map(cased, parts))

    def respelt(text: str) -> str:
        return " ".join(part for word in TAG.sub(r" \1 ", composed(text)).split() for part in plain(word))

    results = {text: respelt(text) for text in texts}
    if changed := [text for text in texts if results[text].split() != composed(text).split()]:
        example = f"{changed[0][:60]!r} is now {results[changed[0]][:60]!r}"
        print(
            f"{len(changed)} transcripts lost capitals or punctuation: {example}; --verbatim keeps them",
            file=sys.stderr,
        )
    words = {word for text in results.values() for word in text.split()}
    if numbers := sorted(word for word in words if word[0].isdigit() and word not in lexicon):
        print(f"warning: numbers should be written as they are said, unlike {some_of(numbers)}", file=sys.stderr)
    return [{utt: results[text] for utt, text in table.items()} for table in tables]

"""Transcripts as they are spoken. Otherwise `Yes.` and `yes` are two words, and the full stop is a sound."""

import re
import sys
import unicodedata
from collections.abc import Collection, Sequence

from subtools.asr.lang import composed
from subtools.data.tables import Table
from subtools.errors import some_of

TAG = re.compile(r"(<[^<>\s]+>|\[[^][\s]+])")
SPOKEN = "%&#@"  # Unicode counts these as punctuation.
JOINERS = "'-_\u00b7\u05f3\u05f4"  # Inside a word they belong to it. The last three are Catalan's and Hebrew's.


def without_punctuation(word: str) -> list[str]:
    word = word.replace("\u2019", "'")
    is_mark = [unicodedata.category(char)[0] == "P" and char not in SPOKEN for char in word]

    def belongs(at: int) -> bool:
        is_inside = 0 < at < len(word) - 1 and not (is_mark[at - 1] or is_mark[at + 1])
        return is_inside and (word[at] in JOINERS or (word[at - 1] + word[at + 1]).isdigit())

    return "".join(" " if is_mark[at] and not belongs(at) else char for at, char in enumerate(word)).split()


def plain_texts(tables: Sequence[Table], lexicon: Collection[str]) -> list[Table]:
    """Words get the lexicon's case, or else lower case unless all are in capitals. Tags such as <noise> stay."""
    texts = [text for table in tables for text in table.values()]
    has_lower = any(char.islower() for text in texts for char in TAG.sub("", text))
    listed = {word.lower(): word for word in sorted(lexicon)}

    def cased(word: str) -> str:
        return word if word in lexicon else listed.get(word.lower(), word.lower() if has_lower else word)

    def plain(word: str) -> list[str]:
        if word in lexicon or TAG.fullmatch(word):
            return [word]
        return [cased(part) for part in without_punctuation(word)]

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

"""The lang directory: how words are pronounced, and what may stand between them."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import Field

from subtools.data.tables import Table, format_table, numbered_lines, parse_table
from subtools.errors import UserError, some_of
from subtools.files import digest, read_json, read_text, write_json, write_text
from subtools.options import Options

logger = logging.getLogger(__name__)

Variants = dict[tuple[str, ...], float]  # A word's pronunciations, each with its probability.
Lexicon = dict[str, Variants]

EPSILON, BEGIN, END, BACKOFF = RESERVED = ("<eps>", "<s>", "</s>", "#0")
NOISE = "SPN"  # Spoken noise: the phone of the unknown word, unless the lexicon gives one.
LEXICON, SETTINGS = "lexiconp.txt", "lang.json"
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_DECIMAL = re.compile(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")


class LangOptions(Options):
    silence_phone: str = Field(pattern=r"^\S+$")
    silence_probability: float = Field(ge=0, lt=1)  # Before and after each word, in decoding.
    unknown_word: str = Field(pattern=r"^\S+$")
    position_dependent: bool = False
    graphemes: bool = False  # Words outside the lexicon are spelt too.


@dataclass(frozen=True)
class Lang:
    lexicon: Lexicon
    options: LangOptions

    @classmethod
    def create(
        cls,
        lexicon: Lexicon,
        silence_phone: str | None = None,
        silence_probability: float = 0.5,
        unknown_word: str | None = None,
        position_dependent: bool = False,
        graphemes: bool = False,
    ) -> Self:
        """Silence and the unknown word are by default the lexicon's own, in whichever case it writes them."""
        phones = (phone for variants in lexicon.values() for variant in variants for phone in variant)
        values = {
            "silence_phone": silence_phone or next((phone for phone in phones if phone.upper() == "SIL"), "SIL"),
            "silence_probability": silence_probability,
            "unknown_word": unknown_word or next((word for word in lexicon if word.upper() == "<UNK>"), "<UNK>"),
            "position_dependent": position_dependent,
            "graphemes": graphemes,
        }
        options = LangOptions.parse(values, "command line", flags=True)
        if reserved := {options.silence_phone, options.unknown_word}.intersection(RESERVED):
            raise UserError(f"{reserved.pop()} is a reserved symbol")
        unknown: Lexicon = {options.unknown_word: {(NOISE,): 1.0}}
        return cls(dict(sorted((unknown | lexicon).items())), options)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not (path / SETTINGS).exists():
            raise UserError(f"{path}: not a lang directory, since it has no {SETTINGS}; `subtools asr lang` makes one")
        options = LangOptions.parse(read_json(path / SETTINGS), path / SETTINGS)
        if options.unknown_word not in (lexicon := read_lexicon(path / LEXICON, plain=True)):
            raise UserError(f"{path / LEXICON}: the unknown word {options.unknown_word} is missing")
        return cls(lexicon, options)

    def write(self, path: Path) -> None:
        foreign = [name for name in (LEXICON, "phones.txt", "words.txt") if (path / name).exists()]
        if foreign and not (path / SETTINGS).exists():
            raise UserError(f"{path}: holds a {foreign[0]} that this command did not write; choose another folder")
        write_json(path / SETTINGS, self.options.model_dump())
        write_text(path / LEXICON, self._text)
        write_text(path / "phones.txt", format_symbols(self.phones))
        write_text(path / "words.txt", format_symbols([EPSILON, *self.lexicon]))

    @cached_property
    def _text(self) -> str:
        return "".join(
            f"{word} {probability!r} {' '.join(phones)}\n"
            for word, variants in self.lexicon.items()
            for phones, probability in variants.items()
        )

    @cached_property
    def id(self) -> str:
        return digest(self._text, self.options.model_dump())

    @cached_property
    def phones(self) -> list[str]:
        """By number. 0 stands for the edge of an utterance, and 1 is silence."""
        used = {phone for word in self.lexicon for variant in self.pronounce(word) for phone in variant}
        return [EPSILON, self.options.silence_phone, *sorted(used - {self.options.silence_phone})]

    def pronounce(self, word: str) -> Variants:
        """Empty for a word that the lang does not know."""
        variants = self.lexicon.get(composed(word)) or (spell(word) if self.options.graphemes else {})
        if not self.options.position_dependent:
            return variants
        return {self._mark_positions(phones): probability for phones, probability in variants.items()}

    def _mark_positions(self, phones: tuple[str, ...]) -> tuple[str, ...]:
        marks = "S" if len(phones) == 1 else "B" + "I" * (len(phones) - 2) + "E"
        return tuple(p if p == self.options.silence_phone else f"{p}_{mark}" for p, mark in zip(phones, marks))

    def with_own_phones(self, transcripts: Iterable[Sequence[str]], least: int) -> "Lang":
        """Words that are said at least so often share no phone with any other, as in whole-word models."""
        counts, silence = Counter(word for words in transcripts for word in words), self.options.silence_phone
        own = {
            word: {tuple(p if p == silence else f"{p}@{word}" for p in phones): w for phones, w in variants.items()}
            for word, variants in self.lexicon.items()
            if counts[word] >= least and word != self.options.unknown_word
        }
        return Lang(self.lexicon | own, self.options)

    def report_unknown(self, transcripts: Iterable[Sequence[str]]) -> None:
        """Log how many words become the unknown word. If most do, this is the wrong lexicon."""
        counts = Counter(composed(word) for words in transcripts for word in words)
        unknown = [word for word, _ in counts.most_common() if word not in self.lexicon and not self.options.graphemes]
        missed, total = sum(counts[word] for word in unknown), counts.total()
        message = f"{missed} of {total} words ({missed / max(total, 1):.2%}) are not in the lexicon"
        if missed > total / 2:
            raise UserError(f"{message}, such as {some_of(unknown)}; do its case and word boundaries match the text?")
        logger.info(message + (f" and become {self.options.unknown_word}: {some_of(unknown)}" if unknown else ""))


def read_lexicon(path: Path, plain: bool = False) -> Lexicon:
    """Lines of `word [probability] phone...`. Unless `plain`, with CMUdict's comments and `word(2)`."""
    lines = list(numbered_lines(composed(read_text(path))))
    rows = [(number, line.split()) for number, line in (lines if plain else _entries(lines, path))]
    # A bare 1 may also be the name of a phone.
    all_numbered = all(len(fields) > 2 and _is_number(fields[1]) for _, fields in rows)
    lexicon: Lexicon = {}
    for number, (word, *phones) in rows:
        probability = 1.0
        if phones and (all_numbered or _DECIMAL.fullmatch(phones[0])):
            probability = float(phones.pop(0))
            if len(phones) > 3 and all(map(_is_number, phones[:3])) and any(map(_DECIMAL.fullmatch, phones[:3])):
                del phones[:3]  # The silence columns of lexiconp_silprob.txt.
            if phones and _DECIMAL.fullmatch(phones[0]):
                raise UserError(f"{path}:{number}: expected one number or four between {word} and its phones")
        if not phones:
            raise UserError(f"{path}:{number}: the word {word} has no phones")
        if not 0 < probability <= 1:
            raise UserError(f"{path}:{number}: the probability of {word} is {probability:g}, not above 0 and up to 1")
        if EPSILON in phones:
            raise UserError(f"{path}:{number}: {EPSILON} is a reserved symbol and cannot be a phone")
        if (word := word if plain else _VARIANT.sub("", word)) not in RESERVED:
            variants = lexicon.setdefault(word, {})
            variants[tuple(phones)] = max(probability, variants.get(tuple(phones), 0))
    if not lexicon:
        raise UserError(f"{path}: no words")
    return lexicon


def _is_number(field: str) -> bool:
    return field == "1" or bool(_DECIMAL.fullmatch(field))


def _entries(lines: list[tuple[int, str]], path: Path) -> Iterator[tuple[int, str]]:
    """Without comments. A line that starts with # is an entry only if most of it is phones."""
    phones = {phone for _, line in lines if not line.startswith("#") for phone in line.split()[1:]}
    is_tabbed = all("\t" in line for _, line in lines if not line.startswith(("#", ";;;")))
    for number, line in lines:
        line = line.partition(" # ")[0]
        if line.startswith(";;;") or (line.startswith("#") and not _could_be_entry(line.split(), phones)):
            continue
        if is_tabbed and not all(map(_is_number, (words := line.partition("\t")[0].split())[1:])):
            raise UserError(f"{path}:{number}: the word `{' '.join(words)}` has a space; join it with _")
        yield number, line


def _could_be_entry(fields: list[str], phones: set[str]) -> bool:
    said = [field for field in fields[1:] if not _is_number(field)]
    return 2 * sum(field in phones for field in said) > len(said)


def composed(text: str) -> str:
    """An accented letter is the same however it was encoded."""
    return unicodedata.normalize("NFC", text)


def is_tag(word: str) -> bool:
    """Such as <noise> or [laughter]."""
    return word[0] + word[-1] in ("<>", "[]")


def spell(word: str) -> Variants:
    """A word's characters as its phones. A tag is spoken noise."""
    return {(NOISE,) if is_tag(word) else tuple(composed(word)): 1.0}


def text_file(path: Path) -> Path:
    """A folder stands for its table `text`."""
    return path / "text" if path.is_dir() else path


def read_texts(path: Path) -> Table:
    return parse_table(read_text(text_file(path)), text_file(path), allow_empty=True)


def read_transcripts(path: Path) -> dict[str, list[str]]:
    return {utt: composed(text).split() for utt, text in read_texts(path).items()}


def format_symbols(symbols: Iterable[str]) -> str:
    return format_table((symbol, number) for number, symbol in enumerate(symbols))

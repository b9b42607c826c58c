"""Word n-grams in ARPA format: training one through kaldingram, and compiling one through kaldilm."""

import contextlib
import gzip
import io
import logging
import math
import os
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import kaldifst
import kaldilm

from subtools.asr.lang import BACKOFF, BEGIN, END, EPSILON, RESERVED, Lang, format_symbols
from subtools.errors import UserError
from subtools.files import decode, digest, staged

logger = logging.getLogger(__name__)

IMPOSSIBLE = -99.0  # ARPA's log10 of zero.
# A graph may back off before any word, also one that has an n-gram of its own. Some tools give a history that nearly
# all words have followed a huge weight, and such paths would then win whatever was said.
MOST_BACKOFF = 1.0
_SECTION = re.compile(rb"\\(\d+)-grams:")


def read_maybe_gzipped(path: Path) -> str:
    content = path.read_bytes()
    try:
        return decode(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content, path)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise UserError(f"{path}: the gzip file is truncated or damaged") from None


def train(sentences: Sequence[Sequence[str]], path: Path, order: int, lang: Lang | None = None) -> None:
    """Write an interpolated Kneser-Ney model. With a lang, its vocabulary is that lang's."""
    from kaldingram.train import NgramCounts

    sentences = [[word for word in words if word not in RESERVED] for words in sentences]
    if not any(sentences):
        raise UserError("no words")
    stamp = f"# subtools asr lm {digest(sentences, order, lang and lang.id)}\n"
    if path.is_file() and read_maybe_gzipped(path).startswith(stamp):
        logger.info(f"{path}: up to date")
        return
    if lang and not lang.options.graphemes:
        lang.report_unknown(sentences)
        sentences = [[w if w in lang.lexicon else lang.options.unknown_word for w in words] for words in sentences]
    model, text = NgramCounts(order), io.StringIO()
    for words in filter(None, sentences):
        model.add_raw_counts_from_line(" ".join(words))
    seen = Counter(word for words in sentences for word in words)
    unseen = [word for word in lang.lexicon if word not in seen and word != lang.options.unknown_word] if lang else []
    with contextlib.redirect_stderr(io.StringIO()):  # A dozen progress bars.
        model.cal_discounting_constants()
        model.cal_f()
        unigrams = model.counts[0][()]
        unigrams.word_to_f = _unigrams(unigrams.word_to_f, seen, unseen)
        unigrams.word_to_count |= dict.fromkeys(unseen, 0)
        _interpolate(model.counts)
        model.print_as_arpa(text)
    content = (stamp + text.getvalue()).encode()
    with staged(path) as partial:
        partial.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)
    logger.info(f"{path}: a {order}-gram of {len(seen) + len(unseen)} words, from {len(sentences)} sentences")


def _unigrams(estimated: dict[str, float], seen: Counter[str], unseen: list[str]) -> dict[str, float]:
    """Unseen words share the weight of the words seen once (Good-Turing), and none gets more than one of those."""
    once = sum(count == 1 for count in seen.values())
    reserved = min(max(once, 1), len(unseen)) / (seen.total() + once + 1)
    scale = (1 - reserved) / (1 - estimated[BEGIN])
    probabilities = {word: scale * probability for word, probability in estimated.items()}
    return probabilities | {BEGIN: 0.0} | {word: reserved / len(unseen) for word in unseen}


def _interpolate(orders: list[dict[tuple[str, ...], Any]]) -> None:
    """Give each history's discount to all words, and not as kaldingram does to the unseen ones alone.

    A graph may back off before any word. Where few are unseen, their weight would make that path the best by far.
    """
    for length, histories in enumerate(orders):
        for history, counts in histories.items():
            counts.word_to_bow = dict.fromkeys(counts.word_to_count)
            if length:
                spare, lower = 1 - sum(counts.word_to_f.values()), orders[length - 1][history[1:]].word_to_f
                counts.word_to_f = {word: own + spare * lower[word] for word, own in counts.word_to_f.items()}
                orders[length - 1][history[:-1]].word_to_bow[history[-1]] = spare


def compile_grammar(
    text: str, source: Path, keep: Callable[[str], bool]
) -> tuple[kaldifst.StdVectorFst, list[str], list[str]]:
    """G, its words from label 1, and the words left out. The next label is #0, on the input of back-off arcs."""
    sections, words, dropped = _parse(text, source, keep)
    if not words:
        return kaldifst.StdVectorFst(), words, dropped
    with tempfile.TemporaryDirectory() as folder:
        arpa, symbols, fst = (Path(folder, name) for name in ("arpa", "words", "fst"))
        with arpa.open("wb") as file:
            file.write(b"\\data\\\n" + b"".join(b"ngram %d=%d\n" % (n, len(s)) for n, s in enumerate(sections, 1)))
            for order, lines in enumerate(sections, 1):
                file.write(b"\n\\%d-grams:\n%s" % (order, b"".join(lines)))
            file.write(b"\n\\end\\\n")
        del sections
        symbols.write_text(format_symbols([EPSILON, *words, BACKOFF, BEGIN, END]), encoding="utf-8")
        with _muted():
            kaldilm.arpa2fst(str(arpa), str(fst), disambig_symbol=BACKOFF, read_symbol_table=str(symbols))
            if (grammar := kaldifst.StdVectorFst.read(str(fst))) is None:
                raise UserError(f"{fst}: could not be written; is the disk full?")
        return grammar, words, dropped


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """kaldilm reports each section on the process's standard error."""
    with os.fdopen(os.dup(2)) as terminal, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal.fileno(), 2)


def _parse(text: str, source: Path, keep: Callable[[str], bool]) -> tuple[list[list[bytes]], list[str], list[str]]:
    """Clean lines of each order, with only the kept words. kaldilm would end the process at any fault."""
    lines = enumerate(io.BytesIO(text.encode()), 1)  # As bytes, only ASCII spaces divide the fields.
    if not any(line.strip() == b"\\data\\" for _, line in lines):
        raise UserError(f"{source}: not an ARPA language model, since it has no \\data\\ line")
    sections: list[list[bytes]] = []
    declared: list[int] = []
    words, dropped = [], []
    kept, unigrams = {BEGIN.encode(), END.encode()}, set()
    order = found = huge = 0
    for number, line in lines:
        if not (fields := line.split()):
            continue
        if fields[0].startswith(b"\\"):
            if order and found != declared[order - 1]:
                raise UserError(f"{source}:{number}: {found} {order}-grams, but the header has {declared[order - 1]}")
            if fields[0] == b"\\end\\" and not any(declared[order:]):
                break
            if not (match := _SECTION.fullmatch(fields[0])) or not int(match[1]) == order + 1 <= len(declared):
                expected = f"\\{order + 1}-grams:" if order < len(declared) else "\\end\\"
                raise UserError(f"{source}:{number}: expected {expected}, found {line.decode().strip()}")
            order, found = order + 1, 0
            sections.append([])
        elif not order:
            if not (match := re.fullmatch(rb"ngram%d=(\d+)" % (len(declared) + 1), b"".join(fields))):
                raise UserError(f"{source}:{number}: expected ngram {len(declared) + 1}=COUNT")
            declared.append(int(match[1]))
        else:
            ngram, found = fields[1 : order + 1], found + 1
            try:
                score, backoff = float(fields[0]), float(fields[-1]) if len(fields) == order + 2 else 0.0
            except ValueError:
                score = backoff = math.nan
            if not (order < len(fields) <= order + 2 and score < -IMPOSSIBLE and backoff < -IMPOSSIBLE):
                raise UserError(f"{source}:{number}: expected a log probability, {order} words and perhaps a back-off")
            if order == 1:
                if ngram[0] in unigrams:
                    raise UserError(f"{source}:{number}: the word {ngram[0].decode()} is listed twice")
                unigrams.add(ngram[0])
                if (word := ngram[0].decode()) not in RESERVED and keep(word):
                    kept.add(ngram[0])
                    words.append(word)
                elif word not in RESERVED:
                    dropped.append(word)
            if kept.issuperset(ngram):
                if backoff > MOST_BACKOFF and order < len(declared):
                    backoff, huge = 0.0, huge + 1
                tail = b"\t%.7g" % max(backoff, IMPOSSIBLE) if backoff and order < len(declared) else b""
                sections[-1].append(b"%.7g\t%s%s\n" % (max(score, IMPOSSIBLE), b" ".join(ngram), tail))
    else:
        raise UserError(f"{source}: truncated, since it has no \\end\\ line")
    if not unigrams.issuperset([BEGIN.encode(), END.encode()]):
        raise UserError(f"{source}: {BEGIN} and {END} must be among the 1-grams")
    if huge:
        logger.warning(f"{source}: {huge} log back-off weights above {MOST_BACKOFF:g} are taken as 0")
    return sections, sorted(words), dropped

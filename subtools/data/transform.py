"""Passing each feature matrix of an archive through a function, into another archive."""

import logging
from collections.abc import Callable, Collection, Iterator

import numpy as np

from subtools.data.archives import as_features, load, read_specifier, read_text_specifier, write_specifier
from subtools.errors import UserError, located, some_of

logger = logging.getLogger(__name__)


def transform_archive(
    rspecifier: str,
    transform: Callable[[str, np.ndarray], np.ndarray],
    wspecifier: str,
    utts: Collection[str] | None = None,
) -> None:
    """Write `transform(utt, features)` for every entry, or for `utts` in their order."""
    with write_specifier(wspecifier) as write:
        for utt, array in read_specifier(rspecifier) if utts is None else _in_order(rspecifier, utts):
            with located(f"{rspecifier}: {utt}"):
                result = transform(utt, as_features(array))
            write(utt, result)


def _in_order(rspecifier: str, utts: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The entries of `utts`, in that order. Those that an archive gives too early wait in memory."""
    is_script = "scp" in rspecifier.partition(":")[0].split(",")
    script = read_text_specifier(rspecifier) if is_script else {}
    entries = iter(()) if is_script else (entry for entry in read_specifier(rspecifier) if entry[0] in utts)
    waiting: dict[str, np.ndarray] = {}
    missing = []
    for utt in utts:
        if utt in script:
            with located(f"{rspecifier}: {utt}"):
                waiting[utt] = load(script[utt])
        while utt not in waiting and (entry := next(entries, None)):
            waiting[entry[0]] = entry[1]
        if utt in waiting:
            yield utt, waiting.pop(utt)
        else:
            missing.append(utt)
    for _ in entries:  # A command that feeds the archive may yet fail.
        pass
    if len(missing) == len(utts):
        raise UserError(f"{rspecifier}: none of the utterances that were asked for is there")
    if missing:
        logger.warning(f"{rspecifier}: no features for {some_of(missing)}")

"""Kaldi's text tables: an id, white space, and the rest of the line."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from operator import methodcaller
from pathlib import Path

from subtools.errors import UserError
from subtools.files import read_text, write_text

Table = dict[str, str]


def numbered_lines(text: str, first: int = 1) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped."""
    return ((number, line) for number, raw in enumerate(text.split("\n"), first) if (line := raw.strip()))


def parse_table(
    text: str, source: object, fields: range | None = None, allow_empty: bool = False, allow_repeats: bool = False
) -> Table:
    """Read a table in its own order.

    `fields` is how many words may follow an id; with None the rest of the line is kept as it is, for paths.
    `allow_repeats` lets the same line stand twice; one id with two values is always an error.
    """
    if fields is None or 1 in fields:  # Most tables have one value for each id, and so need no loop in Python.
        lines = list(filter(None, map(str.strip, text.split("\n"))))
        with suppress(ValueError):
            if len(pairs := dict(map(methodcaller("split", None, 1 if fields is None else -1), lines))) == len(lines):
                return pairs
    table: Table = {}
    for number, line in numbered_lines(text):
        key, *rest = line.split(None, 1 if fields is None else -1)
        if not (rest or allow_empty):
            raise UserError(f"{source}:{number}: nothing follows the id {key}")
        if fields is not None and len(rest) not in fields:
            expected = " or ".join(str(count + 1) for count in fields)
            raise UserError(f"{source}:{number}: expected {expected} fields, found {len(rest) + 1}")
        value = " ".join(rest)
        if key in table and not (allow_repeats and table[key] == value):
            raise UserError(f"{source}:{number}: duplicate id {key}")
        table[key] = value
    return table


def read_table(path: Path) -> Table:
    return parse_table(read_text(path), path)


def first_words(text: str) -> list[str]:
    """With these, any table serves as a list of ids."""
    return [line.split(None, 1)[0] for _, line in numbered_lines(text)]


def format_table(rows: Iterable[tuple[str, object]]) -> str:
    return "".join(f"{key} {value}".rstrip() + "\n" for key, value in rows)


def write_table(path: Path, table: Mapping[str, object]) -> None:
    """Sorted by code point, which for UTF-8 is the order of `LC_ALL=C sort`."""
    write_text(path, format_table((key, table[key]) for key in sorted(table)))


def group(table: Table) -> dict[str, list[str]]:
    """The keys that share each value: utt2spk to spk2utt."""
    groups: dict[str, list[str]] = {}
    for key, value in table.items():
        groups.setdefault(value, []).append(key)
    return groups


def ungroup(table: Table, source: object) -> Table:
    """spk2utt to utt2spk."""
    members: Table = {}
    for owner, keys in table.items():
        for key in keys.split():
            if key in members:
                raise UserError(f"{source}: {key} is listed under both {members[key]} and {owner}")
            members[key] = owner
    return members

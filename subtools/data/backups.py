"""Replacing a data directory's files, and keeping what they held in `.backup`."""

from collections.abc import Iterable
from pathlib import Path

from subtools.data.tables import Table, format_table
from subtools.files import encode, first_free, staged, write_texts


def back_up(path: Path, name: str) -> None:
    """What an earlier backup has under the same name moves to NAME.1, NAME.2, ..."""
    backup = path / ".backup" / name
    try:
        content = (path / name).read_bytes()
    except FileNotFoundError:
        return
    with staged(backup) as partial:
        partial.write_bytes(content)
        if backup.exists() and backup.read_bytes() != content:
            backup.rename(first_free(backup))


def retire(path: Path, names: Iterable[str]) -> None:
    for name in names:
        back_up(path, name)
        (path / name).unlink(missing_ok=True)


def save_files(path: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        if (path / name).exists() and (path / name).read_bytes() != encode(text, path / name):
            back_up(path, name)
    write_texts({path / name: text for name, text in files.items()})


def replace_table(path: Path, name: str, table: Table) -> None:
    save_files(path, {name: format_table(sorted(table.items()))})

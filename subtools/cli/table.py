"""`subtools table`: Kaldi's small filters, from files or standard input to standard output, in the input's order."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subtools.cli.common import command_group
from subtools.data import tables
from subtools.errors import UserError
from subtools.files import decode

app = command_group()
Input = Annotated[Path, Argument(help="A table, or - for standard input.")]
STDIN = Path("-")


def _read(path: Path) -> str:
    return decode(sys.stdin.buffer.read() if path == STDIN else path.read_bytes(), path)


def _print(rows: Iterable[tuple[str, str]]) -> None:
    sys.stdout.buffer.write(tables.format_table(rows).encode())


@app.command()
def utt2spk_to_spk2utt(utt2spk: Input = STDIN) -> None:
    """List each speaker's utterances."""
    groups = tables.group(tables.parse_table(_read(utt2spk), utt2spk, range(1, 2)))
    _print((speaker, " ".join(utts)) for speaker, utts in groups.items())


@app.command()
def spk2utt_to_utt2spk(spk2utt: Input = STDIN) -> None:
    """Give each utterance's speaker."""
    _print(tables.ungroup(tables.parse_table(_read(spk2utt), spk2utt), spk2utt).items())


@app.command("filter")
def filter_(
    ids: Input,
    table: Input = STDIN,
    exclude: Annotated[bool, Option("--exclude", help="Keep the other lines.")] = False,
    field: Annotated[int, Option("-f", min=1, help="The field that holds the id.")] = 1,
) -> None:
    """Keep the lines of TABLE whose id begins a line of IDS."""
    wanted = set(tables.first_words(_read(ids)))
    kept = []
    for number, line in tables.numbered_lines(_read(table)):
        if len(words := line.split(None, field)) < field:
            raise UserError(f"{table}:{number}: no field {field}")
        if (words[field - 1] in wanted) != exclude:
            kept.append((line, ""))
    _print(kept)

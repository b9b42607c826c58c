"""Finding an audio file's words: beside it, or in a table in its folder or any above it within the corpus."""

import csv
import io
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from subtools.asr.lang import composed, read_texts
from subtools.data.folders import files_below
from subtools.errors import UserError
from subtools.files import read_text

FILE = ("file_name", "filename", "file", "path", "audio")
TEXT = ("transcription", "transcript", "text", "sentence")
SPEAKER = ("speaker", "speaker_id", "client_id")


class Entry(NamedTuple):
    text: str
    speaker: str = ""


class Transcripts:
    def __init__(self, corpus: Path) -> None:
        self.corpus = corpus
        self.taken: dict[tuple[Path, str], Path] = {}

    @cached_property
    def tables(self) -> dict[Path, dict[str, Entry]]:
        tables = defaultdict(dict)
        for path in map(Path, files_below(self.corpus)):
            if path.name == "text" or path.name.endswith(".trans.txt"):
                tables[path.parent] |= {name: Entry(text) for name, text in read_texts(path).items()}
            elif path.name.lower() in ("metadata.csv", "metadata.tsv"):
                tables[path.parent] |= read_metadata(path)
        # macOS stores a file name's accents apart from their letters.
        return {folder: {composed(name): entry for name, entry in table.items()} for folder, table in tables.items()}

    def of(self, utt: str, file: Path) -> Entry | None:
        for beside in (file.with_suffix(suffix) for suffix in (".txt", ".lab", ".TXT", ".LAB")):
            if beside.exists():
                return Entry(read_text(beside))
        for folder in filter(self.tables.__contains__, file.parents):
            for name in map(composed, (utt, str(file.relative_to(folder)), str(file), file.stem, file.name)):
                if name in self.tables[folder]:
                    if (other := self.taken.setdefault((folder, name), file)) != file:
                        raise UserError(f"{folder}: the transcript {name} fits both {other} and {file}; see README.md")
                    return self.tables[folder][name]
        return None


def read_metadata(path: Path) -> dict[str, Entry]:
    """A table with a header, as a spreadsheet saves it, or LJSpeech's `name|text|text in words` without one."""
    rows = _rows(path)
    first = next(rows, (1, []))
    header = ["_".join(name.lower().split()) for name in first[1]]
    file, text, speaker = (
        next((header.index(n) for n in names if n in header), None) for names in (FILE, TEXT, SPEAKER)
    )
    if file is None or text is None:
        if "|" not in read_text(path).lstrip().partition("\n")[0]:
            raise UserError(f"{path}:1: expected a header with one of {', '.join(FILE)} and one of {', '.join(TEXT)}")
        file, text, speaker, rows = 0, -1, None, itertools.chain([first], rows)
    entries = {}
    for number, row in rows:
        if len(row) != len(header):
            raise UserError(f"{path}:{number}: has {len(row)} fields, not {len(header)}; is a comma not in quotes?")
        if (name := str(Path(row[file].strip().replace("\\", "/")))) in entries:
            raise UserError(f"{path}:{number}: {name} is listed twice")
        entries[name] = Entry(row[text], "" if speaker is None else row[speaker])
    return {name: entry for name, entry in entries.items() if entry.text.strip()}  # An empty cell is still to be done.


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = read_text(path)
    first = text.lstrip().partition("\n")[0]
    delimiter = next((char for char in "|\t;" if char in first), ",")
    quoting = csv.QUOTE_NONE if delimiter in "|\t" and first[0] != '"' else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader if "".join(row).strip())
    except csv.Error as error:
        raise UserError(f"{path}:{reader.line_num}: {error}") from None

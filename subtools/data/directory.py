"""A Kaldi data directory in memory."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

from subtools.data.backups import save_files
from subtools.data.tables import Table, format_table, group, parse_table, ungroup
from subtools.errors import UserError, some_of
from subtools.files import read_text

Keyed = Literal["utterance", "speaker", "recording"]

ONE_WORD = range(1, 2)
# Each table's key, and how many words follow it (None for a path or a command).
TABLES: dict[str, tuple[Keyed, range | None]] = {
    "utt2spk": ("utterance", ONE_WORD),
    "segments": ("utterance", range(3, 5)),
    "text": ("utterance", range(10**9)),
    "feats.scp": ("utterance", None),
    "vad.scp": ("utterance", None),
    "utt2dur": ("utterance", ONE_WORD),
    "utt2num_frames": ("utterance", ONE_WORD),
    "utt2warp": ("utterance", ONE_WORD),
    "utt2uniq": ("utterance", ONE_WORD),
    "utt2lang": ("utterance", ONE_WORD),
    "spk2gender": ("speaker", ONE_WORD),
    "spk2warp": ("speaker", ONE_WORD),
    "cmvn.scp": ("speaker", None),
    "wav.scp": ("recording", None),
    "reco2dur": ("recording", ONE_WORD),
    "reco2file_and_channel": ("recording", range(2, 3)),
}
PREFIXES: dict[str, Keyed] = {"utt2": "utterance", "spk2": "speaker", "reco2": "recording"}
AUDIO_TABLES = ("wav.scp", "segments", "utt2spk", "utt2warp", "spk2warp")


class Segment(NamedTuple):
    recording: str
    start: float = 0.0
    end: float = -1.0  # To the end of the recording.
    channel: int | None = None


def table_names(path: Path) -> list[str]:
    """The tables in a folder: Kaldi's, and the user's own `utt2*`, `spk2*` and `reco2*`. spk2utt is derived."""
    return sorted(
        file.name
        for file in path.iterdir()
        if file.name in TABLES
        or (file.name.startswith(tuple(PREFIXES)) and file.name.isidentifier() and not file.name.startswith("spk2utt"))
        if file.is_file()
    )


@dataclass(frozen=True)
class DataDir:
    path: Path  # Where the tables came from, for messages.
    tables: dict[str, Table]
    speaker_tables: Collection[str] = ()  # Extra tables keyed by speaker whose names do not say so.

    @classmethod
    def read(
        cls, path: Path, names: Iterable[str] | None = None, extra: Iterable[str] = (), allow_repeats: bool = False
    ) -> Self:
        """Read those of the named tables that exist. By default that is all of them, and the `extra` files."""
        if not path.is_dir():
            raise UserError(f"{path}: no such data directory")
        names = [*table_names(path), *extra] if names is None else names
        tables = {}
        for name in names:
            if (file := path / name).exists():
                fields = TABLES[name][1] if name in TABLES else None
                may_be_empty = name == "text" or name not in TABLES
                tables[name] = parse_table(read_text(file), file, fields, may_be_empty, allow_repeats)
        if "utt2spk" not in tables and (file := path / "spk2utt").exists():
            tables["utt2spk"] = ungroup(parse_table(read_text(file), file), file)
        return cls(path, tables)

    def contents(self) -> dict[str, str]:
        """The text of each file, sorted as Kaldi expects."""
        tables = dict(self.tables)
        if "utt2spk" in tables:
            tables["spk2utt"] = {speaker: " ".join(sorted(utts)) for speaker, utts in group(tables["utt2spk"]).items()}
        return {name: format_table(sorted(table.items())) for name, table in tables.items()}

    def write(self, path: Path) -> None:
        """Tables that it replaces go to `.backup`."""
        save_files(path, self.contents())

    def require(self, name: str) -> None:
        if name not in self.tables:
            raise UserError(f"{self.path / name}: no such file")

    def __getitem__(self, name: str) -> Table:
        self.require(name)
        return self.tables[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tables

    def keyed_by(self, name: str) -> Keyed:
        if name in TABLES:
            return TABLES[name][0]
        by_prefix = (keyed for prefix, keyed in PREFIXES.items() if name.startswith(prefix))
        return "speaker" if name in self.speaker_tables else next(by_prefix, "utterance")

    @cached_property
    def utterances(self) -> list[str]:
        """Sorted. The audio says which there are, so that a short utt2spk never hides any."""
        for name in ("segments", "wav.scp", "feats.scp", "utt2spk"):
            if name in self.tables:
                if not self.tables[name]:
                    raise UserError(f"{self.path / name}: empty file")
                return sorted(self.tables[name])
        raise UserError(f"{self.path}: not a data directory; it has no wav.scp, feats.scp or utt2spk")

    @cached_property
    def utt2spk(self) -> Table:
        """Without the file, each utterance is its own speaker."""
        if "utt2spk" not in self.tables:
            return {utt: utt for utt in self.utterances}
        table = self.tables["utt2spk"]
        if list(table) == self.utterances:
            return table
        if missing := [utt for utt in self.utterances if utt not in table]:
            raise UserError(f"{self.path / 'utt2spk'}: no speaker for {some_of(missing)}; run utils/fix_data_dir.sh")
        return {utt: table[utt] for utt in self.utterances}

    @cached_property
    def spk2utt(self) -> dict[str, list[str]]:
        return dict(sorted(group(self.utt2spk).items()))

    def segment(self, utt: str) -> Segment:
        if "segments" not in self.tables:
            return Segment(utt)
        recording, start, end, *channel = self.tables["segments"][utt].split()
        try:
            segment = Segment(recording, float(start), float(end), int(channel[0]) if channel else None)
            in_order = segment.start < segment.end < math.inf or segment.end == -1
            if in_order and 0 <= segment.start < math.inf and (segment.channel or 0) >= 0:
                return segment
        except ValueError:
            pass
        raise UserError(
            f"{self.path / 'segments'}: utterance {utt}: expected a start and a later end in seconds, "
            f"then perhaps a channel from 0, found {' '.join([start, end, *channel])}"
        )

    def recording(self, utt: str) -> str:
        return self.tables["segments"][utt].partition(" ")[0] if "segments" in self.tables else utt

    def number(self, name: str, key: str) -> float:
        """An entry of a table of numbers, such as utt2dur."""
        try:
            if 0 <= (value := float(self[name][key])) < math.inf:
                return value
        except (KeyError, ValueError):
            pass
        raise UserError(f"{self.path / name}: expected a number for {key}, found {self[name].get(key, 'no line')}")

    def warp(self, utt: str) -> float | None:
        """The VTLN factor, if the directory gives them."""
        if "spk2warp" in self.tables:
            return self.number("spk2warp", self.utt2spk[utt])
        return self.number("utt2warp", utt) if "utt2warp" in self.tables else None

    def owner(self, utt: str, keyed: Keyed) -> str:
        """The id under which an utterance stands in a table of this kind."""
        if keyed == "speaker":
            return self.tables.get("utt2spk", {}).get(utt, utt)
        return self.recording(utt) if keyed == "recording" else utt

    def subset(self, utterances: Collection[str]) -> "DataDir":
        ids = {keyed: {self.owner(utt, keyed) for utt in utterances} for keyed in PREFIXES.values()}
        tables = {
            name: {key: table[key] for key in ids[self.keyed_by(name)] if key in table}
            for name, table in self.tables.items()
        }
        return DataDir(self.path, tables, self.speaker_tables)

    def only(self, *names: str) -> "DataDir":
        return DataDir(self.path, {name: self.tables[name] for name in names if name in self.tables})

    def without(self, *names: str) -> "DataDir":
        return self.only(*(name for name in self.tables if name not in names))

    def split(self, count: int, keep: Keyed) -> list["DataDir"]:
        """At most `count` parts of about equal size, none empty, that keep each speaker or recording together."""
        groups = [utts for _, utts in sorted(group({utt: self.owner(utt, keep) for utt in self.utterances}).items())]
        count = min(count, len(groups))
        parts: list[list[str]] = [[]]
        placed = 0
        for index, utts in enumerate(groups):
            is_full = placed + len(utts) / 2 > len(parts) * len(self.utterances) / count
            if parts[-1] and len(parts) < count and (is_full or len(groups) - index == count - len(parts)):
                parts.append([])
            parts[-1] += utts
            placed += len(utts)
        return [self.subset(part) for part in parts]

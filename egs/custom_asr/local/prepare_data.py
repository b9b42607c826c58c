"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train, DATA/dev and DATA/test. Those that CORPUS has no folder for are held out of the training data.
"""

import itertools
import sys
import zlib
from collections import Counter, defaultdict
from functools import cached_property, partial
from pathlib import Path

from subtools.asr.lang import read_texts
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.folders import files_below, from_folder, read_portable, read_sets, write_sets
from subtools.errors import UserError, describe, examples
from subtools.files import read_text

SHARE, MOST = 0.1, 1000  # What each held-out set aims at: a share of the utterances, up to a number.
ENOUGH_SPEAKERS = 6


def read(folder: Path, transcripts: "Transcripts") -> DataDir:
    data = read_data_dir(folder) if (folder / "wav.scp").exists() else read_audio_folder(folder.absolute(), transcripts)
    missing = [utt for utt in data.utterances if utt not in data["text"]]
    if len(missing) > len(data.utterances) / 2:
        raise UserError(f"{folder}: no transcript for {examples(missing)}; see README.md for where they go")
    if missing:
        print(f"warning: {folder}: left out, for want of a transcript: {examples(missing)}", file=sys.stderr)
    return data.subset(set(data.utterances) - set(missing))


def read_data_dir(folder: Path) -> DataDir:
    data = read_portable(folder, [*AUDIO_TABLES, "text"])
    return DataDir(folder, data.tables | {"utt2spk": data.utt2spk})


class Transcripts:
    """Finds an audio file's words: beside it, or in a table in its folder or any above it within the corpus."""

    def __init__(self, corpus: Path) -> None:
        self.corpus = corpus
        self.taken: dict[tuple[Path, str], Path] = {}

    @cached_property
    def tables(self) -> dict[Path, dict[str, str]]:
        tables = defaultdict(dict)
        for path in map(Path, files_below(self.corpus)):
            if path.name == "text" or path.name.endswith(".trans.txt"):
                tables[path.parent] |= read_texts(path)
        return tables

    def of(self, utt: str, file: Path) -> str | None:
        for beside in (file.with_suffix(suffix) for suffix in (".txt", ".lab", ".TXT", ".LAB")):
            if beside.exists():
                return read_text(beside)
        for folder, name in itertools.product(file.parents, (utt, file.stem, file.name)):
            if name in self.tables.get(folder, ()):
                if (other := self.taken.setdefault((folder, name), file)) != file:
                    raise UserError(f"{folder}: the transcript {name} fits both {other} and {file}; see README.md")
                return self.tables[folder][name]
        return None


def read_audio_folder(folder: Path, transcripts: Transcripts) -> DataDir:
    data = from_folder(folder)
    texts = {utt: transcripts.of(utt, Path(file)) for utt, file in data["wav.scp"].items()}
    texts = {utt: " ".join(text.split()) for utt, text in texts.items() if text is not None}
    return DataDir(folder, data.tables | {"text": texts})


def hold_out(data: DataDir, goal: float, by_speaker: bool) -> set[str]:
    """In an order that a few more recordings hardly change."""
    owners = data.utt2spk if by_speaker else {utt: utt for utt in data.utterances}
    sizes, chosen, count = Counter(owners.values()), set(), 0
    limit = max(2 * goal, min(sizes.values()))
    for owner in sorted(sizes, key=lambda name: zlib.crc32(name.encode())):
        if count < goal and count + sizes[owner] <= limit:
            chosen.add(owner)
            count += sizes[owner]
    return {utt for utt, owner in owners.items() if owner in chosen}


def main(corpus: Path, out: Path) -> None:
    sets = read_sets(corpus, out, partial(read, transcripts=Transcripts(corpus.absolute())))
    train = sets["train"]
    goal, by_speaker = min(SHARE * len(train.utterances), MOST), len(train.spk2utt) >= ENOUGH_SPEAKERS
    for name in ("test", "dev"):
        if name not in sets:
            if len(rest := set(train.utterances) - (held := hold_out(train, goal, by_speaker))) < 2:
                raise UserError(f"{corpus}: too few utterances to hold out a {name} set")
            sets[name], train = train.subset(held), train.subset(rest)
            shared = "" if by_speaker else ", by speakers who are in the training set too"
            print(f"{name}: held out {len(held)} utterances{shared}", file=sys.stderr)
    write_sets(sets | {"train": train}, out)


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except (UserError, OSError) as error:
        sys.exit(describe(error))

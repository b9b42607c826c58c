"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train, DATA/dev and DATA/test. Those that CORPUS has no folder for are held out of the training data.
"""

import os
import sys
import zlib
from collections import Counter
from pathlib import Path

from subtools.asr.lang import read_texts
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.errors import UserError, describe, examples
from subtools.files import read_text

AUDIO = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph")
SHARE, MOST = 0.1, 1000  # What each held-out set aims at: a share of the utterances, up to a number.
ENOUGH_SPEAKERS = 6


def read(folder: Path) -> DataDir:
    data = read_data_dir(folder) if (folder / "wav.scp").exists() else read_audio_folder(folder.absolute())
    missing = [utt for utt in data.utterances if utt not in data["text"]]
    if len(missing) > len(data.utterances) / 2:
        raise UserError(f"{folder}: no transcript for {examples(missing)}; see README.md for where they go")
    if missing:
        print(f"warning: {folder}: left out, for want of a transcript: {examples(missing)}", file=sys.stderr)
    return data.subset(set(data.utterances) - set(missing))


def read_data_dir(folder: Path) -> DataDir:
    """Relative paths are looked for as Kaldi's recipes have them too: from the folders above."""
    data = DataDir.read(folder, [*AUDIO_TABLES, "text"])

    def find(entry: str) -> str:
        places = (base / entry for base in (folder.absolute(), *folder.absolute().parents))
        return entry if entry.endswith("|") else str(next((path for path in places if path.is_file()), entry))

    wavs = {recording: find(entry) for recording, entry in data["wav.scp"].items()}
    return DataDir(folder, data.tables | {"wav.scp": wavs, "utt2spk": data.utt2spk})


def read_audio_folder(folder: Path) -> DataDir:
    files, listed = [], {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = [Path(parent, name) for name in names if not name.startswith(".")]
        files += [path for path in paths if path.suffix.lower() in AUDIO]
        tables = [path for path in paths if path.name == "text" or path.name.endswith(".trans.txt")]
        listed[Path(parent)] = {name: text for table in tables for name, text in read_texts(table).items()}
    if not files:
        raise UserError(f"{folder}: neither a wav.scp nor any audio files ({', '.join(AUDIO)})")

    def transcript(file: Path) -> str | None:
        for beside in (file.with_suffix(suffix) for suffix in (".txt", ".lab", ".TXT", ".LAB")):
            if beside.exists():
                return read_text(beside)
        tables = (listed[parent] for parent in file.parents if parent in listed)
        return next((table[name] for table in tables for name in (file.stem, file.name) if name in table), None)

    wavs, speakers, texts = {}, {}, {}
    for file in files:
        parts = ["_".join(part.split()) for part in file.relative_to(folder).with_suffix("").parts]
        if (utt := "-".join(parts)) in wavs:
            raise UserError(f"{file} and {wavs[utt]} would both be the utterance {utt}; rename one")
        wavs[utt], speakers[utt] = str(file), parts[0]
        if (text := transcript(file)) is not None:
            texts[utt] = " ".join(text.split())
    return DataDir(folder, {"wav.scp": wavs, "utt2spk": speakers, "text": texts})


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
    if not corpus.is_dir():
        raise UserError(f"{corpus}: no such folder")
    if any(corpus.resolve() == path.resolve() for path in (out, out / "train", out / "dev", out / "test")):
        raise UserError(f"{corpus}: the recipe writes there; keep the corpus elsewhere")
    sets = {name: read(corpus / name) for name in ("train", "dev", "test") if (corpus / name).is_dir()}
    if sets and "train" not in sets:
        raise UserError(f"{corpus}: has a folder {next(iter(sets))}, but none called train")
    train = sets.get("train") or read(corpus)
    goal, by_speaker = min(SHARE * len(train.utterances), MOST), len(train.spk2utt) >= ENOUGH_SPEAKERS
    for name in ("test", "dev"):
        if name not in sets:
            if len(rest := set(train.utterances) - (held := hold_out(train, goal, by_speaker))) < 2:
                raise UserError(f"{corpus}: too few utterances to hold out a {name} set")
            sets[name], train = train.subset(held), train.subset(rest)
            shared = "" if by_speaker else ", by speakers who are in the training set too"
            print(f"{name}: held out {len(held)} utterances{shared}", file=sys.stderr)
    for name, data in (sets | {"train": train}).items():
        for stale in set(AUDIO_TABLES) - set(data.tables):
            (out / name / stale).unlink(missing_ok=True)
        data.write(out / name)


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except (UserError, OSError) as error:
        sys.exit(describe(error))

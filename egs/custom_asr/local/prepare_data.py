"""Usage: prepare_data.py CORPUS DATA VERBATIM [LEXICON]

Writes DATA/train, DATA/dev and DATA/test. Those that CORPUS has no folder for are held out of the training data.
Unless VERBATIM is true, the transcripts lose their punctuation and get one case, or else the lexicon's.
"""

import sys
import zlib
from collections import Counter
from functools import partial
from pathlib import Path

from spelling import plain_texts
from transcripts import Transcripts

from subtools.asr.lang import read_lexicon
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.folders import from_folder, read_portable, read_sets, write_sets
from subtools.errors import UserError, exit_on_error, some_of

SHARE, MOST = 0.1, 1000  # What each held-out set aims at: a share of the utterances, up to a number.
ENOUGH_SPEAKERS = 6
WHERE = "put NAME.txt beside each audio file, or list them in `text` or metadata.csv, as README.md describes"


def read(folder: Path, transcripts: Transcripts) -> DataDir:
    data = read_data_dir(folder) if (folder / "wav.scp").exists() else read_audio_folder(folder.absolute(), transcripts)
    missing = [utt for utt in data.utterances if utt not in data["text"]]
    if len(missing) > len(data.utterances) / 2:
        raise UserError(f"{folder}: no transcript for {some_of(missing)}; {WHERE}")
    if missing:
        print(f"warning: {folder}: left out, for want of a transcript: {some_of(missing)}", file=sys.stderr)
    return data.subset(set(data.utterances) - set(missing))


def read_data_dir(folder: Path) -> DataDir:
    data = read_portable(folder, [*AUDIO_TABLES, "text"])
    return DataDir(folder, data.tables | {"utt2spk": data.utt2spk})


def read_audio_folder(folder: Path, transcripts: Transcripts) -> DataDir:
    data = from_folder(folder)
    found = {utt: entry for utt, file in data["wav.scp"].items() if (entry := transcripts.of(utt, Path(file)))}
    texts = {utt: " ".join(entry.text.split()) for utt, entry in found.items()}
    speakers = {utt: "_".join(entry.speaker.split()) for utt, entry in found.items() if entry.speaker.strip()}
    return DataDir(folder, data.tables | {"text": texts, "utt2spk": data.utt2spk | speakers})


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


def main(corpus: Path, out: Path, verbatim: bool, lexicon: Path | None = None) -> None:
    sets = read_sets(corpus, out, partial(read, transcripts=Transcripts(corpus.absolute())))
    if not verbatim:
        texts = plain_texts([data["text"] for data in sets.values()], read_lexicon(lexicon) if lexicon else ())
        sets = {
            name: DataDir(data.path, data.tables | {"text": text}) for (name, data), text in zip(sets.items(), texts)
        }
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
    with exit_on_error():
        main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "true", *map(Path, sys.argv[4:]))

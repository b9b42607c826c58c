"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train, and DATA/dev and DATA/test with their trials. Where CORPUS has no folder for one of those two,
its speakers are held out of the training set.
"""

import itertools
import sys
import zlib
from pathlib import Path

from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.edit import save_files
from subtools.data.folders import from_folder, read_portable, read_sets, write_sets
from subtools.data.trials import read_trials, write_trials
from subtools.errors import UserError, describe, examples
from subtools.files import read_text

SHARE, FEWEST, MOST = 0.125, 2, 200  # Of the speakers, for each held-out set.
TRIALS = 1_000_000


def read(folder: Path) -> DataDir:
    if (has_audio := (folder / "wav.scp").exists()) or (folder / "feats.scp").exists():
        data = read_portable(folder, AUDIO_TABLES if has_audio else ["utt2spk", "feats.scp", "vad.scp"])
        data.require("utt2spk")
        return data
    data = from_folder(folder)
    if loose := [file for file in data["wav.scp"].values() if Path(file).parent == data.path]:
        raise UserError(f"{folder}: each file must be in its speaker's folder, unlike {examples(loose)}")
    return data


def hold_out(sets: dict[str, DataDir]) -> None:
    """Speakers with several utterances, in an order that a few more speakers hardly change."""
    train, wanted = sets["train"], [name for name in ("test", "dev") if name not in sets]
    usable = [speaker for speaker, utts in train.spk2utt.items() if len(utts) > 1]
    usable.sort(key=lambda speaker: zlib.crc32(speaker.encode()))
    if len(usable) < (needed := FEWEST * (len(wanted) + 1)):
        raise UserError(
            f"{train.path}: needs at least {needed} speakers with several utterances each, "
            f"but has {len(usable)}; its speakers are {examples(list(train.spk2utt))}"
        )
    count = min(max(round(SHARE * len(usable)), FEWEST), MOST)
    for name, speakers in zip(wanted, (usable[:count], usable[::-1][:count])):
        held = {utt for speaker in speakers for utt in train.spk2utt[speaker]}
        sets[name], sets["train"] = train.subset(held), sets["train"].subset(set(sets["train"].utterances) - held)


def main(corpus: Path, out: Path) -> None:
    sets = read_sets(corpus, out, read)
    own_trials = {
        name: file for name in ("dev", "test") if name in sets and (file := corpus / name / "trials").exists()
    }
    for first, second in itertools.combinations(sets.values(), 2):
        if shared := sorted(first.spk2utt.keys() & second.spk2utt.keys()):
            raise UserError(
                f"{first.path} and {second.path} must have different speakers, but share {examples(shared)}"
            )
    for name, file in own_trials.items():
        enroll, test, _ = read_trials(file)
        if unknown := sorted({*enroll.words, *test.words} - set(sets[name].utterances)):
            raise UserError(f"{file}: {sets[name].path} has no utterance {examples(unknown)}")
    hold_out(sets)
    write_sets(sets, out)
    for name in ("dev", "test"):
        if name in own_trials:
            save_files(out / name, {"trials": read_text(own_trials[name])})
        else:
            write_trials(sets[name], out / name / "trials", [], TRIALS)


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except (UserError, OSError) as error:
        sys.exit(describe(error))

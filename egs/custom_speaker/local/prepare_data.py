"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train, and DATA/dev and DATA/test with their trials. Where CORPUS has no folder for one of those two,
its speakers are held out of the training set.
"""

import itertools
import sys
from pathlib import Path

from subtools.data.backups import back_up, save_files
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.folders import from_folder, read_portable, read_sets, write_sets
from subtools.data.tables import group
from subtools.data.trials import read_trials, write_trials
from subtools.errors import UserError, exit_on_error, some_of
from subtools.features.speeds import without_speed
from subtools.files import digest, read_text

SHARE, FEWEST, MOST = 0.125, 2, 200  # Of the speakers, for each held-out set.
ENOUGH = 20
TRIALS = 1_000_000


def read(folder: Path) -> DataDir:
    if (has_audio := (folder / "wav.scp").exists()) or (folder / "feats.scp").exists():
        data = read_portable(
            folder, ["utt2uniq", *(AUDIO_TABLES if has_audio else ["utt2spk", "feats.scp", "vad.scp"])]
        )
        data.require("utt2spk")
        return originals(data)
    data = from_folder(folder)
    if loose := [file for file in data["wav.scp"].values() if Path(file).parent == data.path]:
        raise UserError(f"{folder}: each file must be in its speaker's folder, unlike {some_of(loose)}")
    return data


def originals(data: DataDir) -> DataDir:
    """Without Kaldi's copies at other speeds or with noise, through which held-out speakers would be trained on."""
    copies = group({utt: without_speed(data.tables.get("utt2uniq", {}).get(utt, utt)) for utt in data.utterances})
    kept = [
        name if name in utts else min(utts, key=lambda utt: not utt.startswith("sp1.0-"))
        for name, utts in copies.items()
    ]
    if dropped := len(data.utterances) - len(kept):
        print(f"{data.path}: left out {dropped} copies; examples.speeds and augment make their own", file=sys.stderr)
    data = data.subset(kept)
    tables = {name: table for name, table in data.tables.items() if name != "utt2uniq"}
    return DataDir(data.path, tables | {"utt2spk": {utt: without_speed(who) for utt, who in data.utt2spk.items()}})


def hold_out(sets: dict[str, DataDir]) -> None:
    """Each name is a draw from 0 to 1, so that those who were trained on stay in training as the corpus grows."""
    train, wanted = sets["train"], [name for name in ("test", "dev") if name not in sets]
    draws = {who: int(digest(who)[:8], 16) / 16**8 for who, utts in train.spk2utt.items() if len(utts) > 1}
    usable = sorted(draws, key=draws.__getitem__)
    if len(usable) < (needed := FEWEST * (len(wanted) + 1)):
        raise UserError(
            f"{train.path}: needs at least {needed} speakers with several utterances each, "
            f"but has {len(usable)}; its speakers are {some_of(list(train.spk2utt))}"
        )
    for name, order in zip(wanted, (usable, usable[::-1])):
        drawn = sum(draw < SHARE if order is usable else draw > 1 - SHARE for draw in draws.values())
        speakers = order[: max(FEWEST, min(drawn, len(usable) // 4, MOST))]
        held = {utt for speaker in speakers for utt in train.spk2utt[speaker]}
        sets[name], sets["train"] = train.subset(held), sets["train"].subset(set(sets["train"].utterances) - held)
        rough = "; figures from so few are rough" if len(speakers) < ENOUGH else ""
        print(f"{name}: held out {len(speakers)} speakers ({some_of(speakers)}){rough}", file=sys.stderr)


def main(corpus: Path, out: Path) -> None:
    sets = read_sets(corpus, out, read)
    own_trials = {
        name: file for name in ("dev", "test") if name in sets and (file := sets[name].path / "trials").exists()
    }
    for first, second in itertools.combinations(sets.values(), 2):
        if shared := sorted(first.spk2utt.keys() & second.spk2utt.keys()):
            raise UserError(f"{first.path} and {second.path} must have different speakers, but share {some_of(shared)}")
    for name, file in own_trials.items():
        enroll, test, _ = read_trials(file)
        if unknown := sorted({*enroll.words, *test.words} - set(sets[name].utterances)):
            raise UserError(f"{file}: {sets[name].path} has no utterance {some_of(unknown)}")
    hold_out(sets)
    write_sets(sets, out)
    for name in ("dev", "test"):
        if name in own_trials:
            save_files(out / name, {"trials": read_text(own_trials[name])})
        else:
            back_up(out / name, "trials")
            write_trials(sets[name], out / name / "trials", [], TRIALS)


if __name__ == "__main__":
    with exit_on_error():
        main(*map(Path, sys.argv[1:]))

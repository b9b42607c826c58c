"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train and DATA/test, and divides the training speakers between DATA/train_rest and DATA/dev.
"""

import sys
from pathlib import Path

from subtools.data.directory import DataDir
from subtools.errors import exit_on_error

ADULT = 18


def read(corpus: Path, part: str) -> DataDir:
    data = DataDir.read(corpus / part, ["wav.scp", "utt2spk", "text", "spk2gender", "spk2age"])
    tables = data.tables | {
        "wav.scp": {utt: str(corpus.absolute() / path) for utt, path in data["wav.scp"].items()},
        "spk2age_group": {spk: "adult" if data.number("spk2age", spk) >= ADULT else "child" for spk in data.spk2utt},
    }
    return DataDir(data.path, tables)


def main(corpus: Path, out: Path) -> None:
    train = read(corpus, "train")
    by_group = sorted(train.spk2utt, key=lambda spk: (train["spk2gender"][spk], train["spk2age_group"][spk], spk))
    held_out = {utt for speaker in by_group[1::3] for utt in train.spk2utt[speaker]}
    read(corpus, "test").write(out / "test")
    train.write(out / "train")
    train.subset(held_out).write(out / "dev")
    train.subset(set(train.utterances) - held_out).write(out / "train_rest")


if __name__ == "__main__":
    with exit_on_error("--corpus must be the folder that holds WAVE, train and test"):
        main(*map(Path, sys.argv[1:]))

"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train and DATA/test, and divides the training speakers between DATA/train_rest and DATA/dev.
The lexicon and the language model go to DATA/local.
"""

import sys
from pathlib import Path

from subtools.data.backups import save_files
from subtools.data.directory import DataDir
from subtools.data.tables import numbered_lines
from subtools.errors import UserError, exit_on_error
from subtools.files import read_text


def read(corpus: Path, part: str) -> DataDir:
    """A transcript is `<s> WORDS </s> (an251-fash-b)`, where fash is the speaker, and f or m the gender."""
    listed = corpus / f"etc/an4_{part}.fileids"
    files = {Path(name).name: corpus.absolute() / "wav" / name for name in read_text(listed).split()}
    tables: dict[str, dict[str, str]] = {"wav.scp": {}, "text": {}, "utt2spk": {}, "spk2gender": {}}
    transcripts = listed.with_suffix(".transcription")
    for number, line in numbered_lines(read_text(transcripts)):
        *words, name = line.split()
        if (name := name.strip("()")) not in files:
            raise UserError(f"{transcripts}:{number}: {name} is not in {listed.name}")
        speaker = files[name].parent.name
        utt = f"{speaker}-{name}"
        tables["wav.scp"][utt] = f"{files[name]}.wav"
        tables["text"][utt] = " ".join(word for word in words if word not in ("<s>", "</s>"))
        tables["utt2spk"][utt], tables["spk2gender"][speaker] = speaker, speaker[0]
    return DataDir(corpus, tables)


def main(corpus: Path, out: Path) -> None:
    train, test = read(corpus, "train"), read(corpus, "test")
    held_out = {utt for speaker in list(train.spk2utt)[2::5] for utt in train.spk2utt[speaker]}
    sources = {"lexicon.txt": "an4.dic", "lm.arpa": "an4.lm"}
    save_files(out / "local", {name: read_text(corpus / "etc" / source) for name, source in sources.items()})
    test.write(out / "test")
    train.write(out / "train")
    train.subset(held_out).write(out / "dev")
    train.subset(set(train.utterances) - held_out).write(out / "train_rest")


if __name__ == "__main__":
    with exit_on_error("--corpus must be the folder that holds etc and wav"):
        main(*map(Path, sys.argv[1:]))

"""Usage: prepare_data.py CORPUS DATA

Writes DATA/train, DATA/dev and DATA/test, a part of dev as DATA/tune, and DATA/local/lexicon.txt.
As published, the audio is an archive for each speaker. Any such archives are unpacked into DATA/local/wav.
"""

import subprocess
import sys
from pathlib import Path

from subtools.asr.lang import read_texts
from subtools.data.backups import save_files
from subtools.data.directory import DataDir
from subtools.errors import UserError, exit_on_error
from subtools.files import locked, read_text, remove_partials, staged

TUNING_UTTERANCES = 500  # The network's outputs for all of dev would take 30 GB.


def unpack(archive: Path, folder: Path) -> Path:
    if not folder.is_dir():
        with staged(folder) as partial, archive.open("rb") as packed:
            partial.mkdir()
            # Before Python 3.11.4, tarfile cannot be kept from writing outside the folder.
            if subprocess.run(["tar", "--extract", "--gzip", "--no-same-owner"], stdin=packed, cwd=partial).returncode:
                raise UserError(f"{archive}: the archive is truncated or damaged")
    return folder


def main(corpus: Path, out: Path) -> None:
    lexicon = read_text(corpus / "resource_aishell/lexicon.txt")
    texts = read_texts(corpus / "data_aishell/transcript/aishell_transcript_v0.8.txt")
    wav, unpacked = corpus.absolute() / "data_aishell/wav", out.absolute() / "local/wav"
    in_place = {speaker.name for speaker in wav.glob("*/*")}
    archives = {file.name.removesuffix(".tar.gz"): file for file in wav.glob("*.tar.gz")}
    with locked(unpacked / ".lock"):
        remove_partials(unpacked)
        roots = [wav, *(unpack(file, unpacked / name) for name, file in archives.items() if name not in in_place)]
    for part in ("train", "dev", "test"):
        found = {file.stem: file for root in roots for file in root.glob(f"{part}/*/*.wav")}
        if not (files := {utt: file for utt, file in found.items() if texts.get(utt)}):
            raise UserError(f"{wav / part}: no audio with a transcript")
        print(f"{part}: {len(files)} utterances, and {len(found) - len(files)} without a transcript", file=sys.stderr)
        tables = {
            "wav.scp": {utt: str(file) for utt, file in files.items()},
            "utt2spk": {utt: file.parent.name for utt, file in files.items()},
            "text": {utt: " ".join(texts[utt].split()) for utt in files},
        }
        (data := DataDir(corpus, tables)).write(out / part)
        if part == "dev":
            data.subset(data.utterances[:: max(1, len(files) // TUNING_UTTERANCES)]).write(out / "tune")
    save_files(out / "local", {"lexicon.txt": lexicon})


if __name__ == "__main__":
    with exit_on_error("--corpus must be the folder that holds data_aishell and resource_aishell"):
        main(*map(Path, sys.argv[1:]))

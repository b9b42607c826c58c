"""Data directories from a user's own corpus, which is only ever read."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from subtools.data import ffmpeg
from subtools.data.audio import is_command, split_offset
from subtools.data.backups import retire
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.errors import UserError, some_of

SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aif", ".aiff", *ffmpeg.SUFFIXES)
SETS = ("train", "dev", "test")

logger = logging.getLogger(__name__)


def files_below(folder: Path) -> list[str]:
    """Sorted, at any depth, without hidden files, such as those that macOS leaves beside each real one."""

    def fail(error: OSError) -> None:
        raise error

    files: list[str] = []
    seen = set()  # A link may lead back up.
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and name[0] != ".")
        files += (os.path.join(parent, name) for name in names if is_new and name[0] != ".")  # noqa: PTH118
    return sorted(files)


def audio_files(folder: Path) -> list[str]:
    if not (files := [file for file in files_below(folder) if file.lower().endswith(SUFFIXES)]):
        raise UserError(f"{folder}: no audio files ({', '.join(SUFFIXES)}) in it or below")
    return files


def from_folder(folder: Path) -> DataDir:
    """An utterance is named after its path, and its speaker after the first folder of that, or else after itself."""
    wavs: dict[str, str] = {}
    speakers = {}
    folder_of: dict[str, str] = {}
    for file in audio_files(folder := folder.absolute()):
        if any(char in "\r\n" or "\ud800" <= char <= "\udfff" for char in file if not char.isprintable()):
            raise UserError(f"{file!r}: a table cannot hold a name with a line break, or one that is not UTF-8")
        names = Path(file).relative_to(folder).with_suffix("").parts
        parts = ["_".join(name.split()) or "_" for name in names]
        if (other := folder_of.setdefault(parts[0], names[0])) != names[0]:
            raise UserError(f"{folder}: {names[0]} and {other} would both be the speaker {parts[0]}; rename one")
        if (utt := "-".join(parts)) in wavs:
            raise UserError(f"{file} and {wavs[utt]} would both be the utterance {utt}; rename one")
        wavs[utt], speakers[utt] = file, parts[0]
    return DataDir(folder, {"wav.scp": wavs, "utt2spk": speakers})


def read_portable(folder: Path, names: Iterable[str]) -> DataDir:
    """A data directory whose relative paths are looked for as Kaldi's recipes have them too: from the folders above."""
    data, bases = DataDir.read(folder, names), (folder.absolute(), *folder.absolute().parents)

    def found(entry: str) -> str:
        if is_command(entry) or entry.startswith("/"):
            return entry
        file = split_offset(entry.partition("[")[0] if entry.endswith("]") else entry)[0]
        return next((f"{base}/{entry}" for base in bases if (base / file).is_file()), entry)

    scripts = [name for name in data.tables if name.endswith(".scp")]
    return DataDir(folder, data.tables | {name: {key: found(at) for key, at in data[name].items()} for name in scripts})


def read_sets(corpus: Path, out: Path, read: Callable[[Path], DataDir]) -> dict[str, DataDir]:
    """Those of train, dev and test that `corpus` has folders for. Without any, it is the training set."""
    if not corpus.is_dir():
        raise UserError(f"{corpus}: no such folder")
    below = sorted(corpus.glob("[!.]*/"))
    folders = {name: path for name in SETS for path in below if path.name.lower() == name} or {"train": corpus}
    if {path.resolve() for path in folders.values()} & {(out / name).resolve() for name in ("", *SETS)}:
        raise UserError(f"{corpus}: the recipe writes there; keep the corpus elsewhere")
    if "train" not in folders:
        raise UserError(f"{corpus}: has a folder {next(iter(folders))}, but none called train")
    others = [path.name for path in below if path not in folders.values()]
    if others and folders["train"] != corpus:
        logger.warning(f"{corpus}: only the folders {', '.join(SETS)} are sets, and not {some_of(others)}")
    return {name: read(folder) for name, folder in folders.items()}


def write_sets(sets: Mapping[str, DataDir], out: Path) -> None:
    """What is replaced goes to `.backup`, and so do the audio tables that a set no longer has."""
    for name, data in sets.items():
        # Stored features are checked against their audio. Those that stood in for audio cannot be.
        given = [] if "wav.scp" in data and (out / name / "wav.scp").exists() else ["feats.scp", "vad.scp"]
        retire(out / name, [table for table in (*AUDIO_TABLES, *given) if table not in data])
        data.write(out / name)

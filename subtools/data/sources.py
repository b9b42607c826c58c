"""Noting which audio a folder of results came from, so that it is not scored once that audio has changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.stamps import fingerprint
from subtools.errors import UserError, some_of
from subtools.files import read_json, write_json
from subtools.options import Options

FILE = ".source.json"


class Source(Options):
    data: Path  # From the folder of results, so that the two can move together.
    fingerprints: dict[str, str]


@contextmanager
def noting_source(data: Path, out: Path) -> Iterator[None]:
    """Around the work that fills `out`."""
    source = Source(data=Path(os.path.relpath(data.resolve(), out.resolve())), fingerprints=_fingerprints(data))
    yield
    write_json(out / FILE, source.model_dump(mode="json"))


def check_source(out: Path) -> None:
    """Audio that is out of reach gets the benefit of the doubt."""
    if not out.is_dir():
        raise UserError(f"{out}: no such folder")
    if not (out / FILE).exists():
        return
    source = Source.parse(read_json(out / FILE), out / FILE)
    found = _fingerprints(data) if (data := (out / source.data).resolve()).is_dir() else {}
    if changed := [utt for utt, now in found.items() if source.fingerprints.get(utt, now) != now]:
        raise UserError(f"{out}: made before the audio of {some_of(changed)} changed in {data}")


def _fingerprints(path: Path) -> dict[str, str]:
    if "wav.scp" not in (data := DataDir.read(path, AUDIO_TABLES)):
        return {}
    return {utt: found for utt in data.utterances if (found := fingerprint(data, utt, only_known=True))}

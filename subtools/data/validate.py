"""Checking a data directory: that its tables agree, that its audio opens, and that its features are that audio's."""

import logging
import unicodedata
from collections.abc import Collection
from pathlib import Path

from subtools.data.archives import Location
from subtools.data.directory import TABLES, DataDir
from subtools.data.fanout import record_beside
from subtools.data.tables import read_table, ungroup
from subtools.data.utterances import MAX_OVERSHOOT, read_audio
from subtools.errors import UserError, located, some_of
from subtools.files import read_text

SLACK = 0.1  # Seconds that framing and rounding may put between two lengths of the same audio.
FIX = "run utils/fix_data_dir.sh"

logger = logging.getLogger(__name__)


def check_tables(data: DataDir, required: Collection[str], non_print: bool = False) -> None:
    """Raise an error for the first fault. Tables that are not `required` are checked if they are there."""
    for name in required:
        data.require(name)
    _check_ids(data)
    if "text" in data and not non_print:
        _check_printable(data)
    for speaker, gender in data.tables.get("spk2gender", {}).items():
        if gender not in ("m", "f"):
            raise UserError(f"{data.path / 'spk2gender'}: speaker {speaker} has gender {gender}, not m or f")


def warn_of_order(data: DataDir, by_speaker: bool) -> None:
    """No order matters to subtools, but Kaldi's own programs rely on it."""
    if unsorted := [name for name, table in data.tables.items() if list(table) != sorted(table)]:
        logger.warning(f"{data.path}: Kaldi's own scripts need {', '.join(unsorted)} sorted; for them, {FIX}")
    if by_speaker and (speakers := list(data.utt2spk.values())) != sorted(speakers):
        logger.warning(f"{data.path}: Kaldi's own scripts need the utterance ids to sort as their speakers' ids do")


def check_contents(data: DataDir) -> None:
    """Open the audio and the archives of a directory whose tables agree."""
    seconds = _open_audio(data) if "wav.scp" in data else {}
    if "utt2dur" in data:
        _check_lengths(data, "utt2dur", {utt: data.number("utt2dur", utt) for utt in data.utterances}, seconds)
    if "feats.scp" in data:
        _check_features(data, seconds)


def _check_ids(data: DataDir) -> None:
    for utt in data.utterances:
        data.segment(utt)
    for name, table in data.tables.items():
        keyed = data.keyed_by(name)
        expected = set(data.spk2utt) if keyed == "speaker" else {data.owner(utt, keyed) for utt in data.utterances}
        if name in TABLES and (missing := sorted(expected - table.keys())):
            raise UserError(f"{data.path / name}: no line for {keyed} {some_of(missing)}; {FIX}")
        if name in TABLES and (extra := sorted(table.keys() - expected)):
            raise UserError(f"{data.path / name}: the other tables do not have {keyed} {some_of(extra)}; {FIX}")
    if (file := data.path / "spk2utt").exists() and ungroup(read_table(file), file) != data["utt2spk"]:
        raise UserError(f"{file}: does not match utt2spk; {FIX}")


def _check_printable(data: DataDir) -> None:
    for utt, text in data["text"].items():
        if not text.isprintable() and (odd := [char for char in text if unicodedata.category(char) == "Cc"]):
            raise UserError(f"{data.path / 'text'}: {utt} has the control character {odd[0]!r}; --non-print allows it")


def _open_audio(data: DataDir) -> dict[str, float]:
    """Each utterance's length."""
    seconds = {}
    for utt, audio in read_audio(data):
        with located(f"{data.path / 'wav.scp'}: {data.recording(utt)}"):
            audio.check()
        seconds[utt] = audio.seconds
    return seconds


def _check_lengths(data: DataDir, name: str, stated: dict[str, float], actual: dict[str, float]) -> None:
    for utt, seconds in actual.items():
        overshoot = MAX_OVERSHOOT if "segments" in data else 0
        if not -SLACK <= stated[utt] - seconds <= SLACK + overshoot:
            raise UserError(
                f"{data.path / name}: {utt} has {stated[utt]:.2f} s, but its audio lasts {seconds:.2f} s; "
                "if it is left over from other audio, make it again"
            )


def _check_features(data: DataDir, seconds: dict[str, float]) -> None:
    shapes = {}
    for utt, entry in data["feats.scp"].items():
        with located(f"{data.path / 'feats.scp'}: {utt}"):
            shapes[utt] = shape = Location.parse(entry).shape()
            first = next(iter(shapes.values()))
            if len(shape) != 2 or shape[1] != first[1]:
                raise UserError(f"expected a matrix with {first[-1]} columns, found shape {shape}")
        if "utt2num_frames" in data and data.number("utt2num_frames", utt) != shape[0]:
            raise UserError(f"{data.path / 'utt2num_frames'}: {utt} does not have the {shape[0]} frames of feats.scp")
    shift = _frame_shift(data.path)
    foreign = {utt: length for utt, length in seconds.items() if not record_beside(data["feats.scp"][utt])}
    _check_lengths(data, "feats.scp", {utt: shapes[utt][0] * shift for utt in foreign}, foreign)


def _frame_shift(path: Path) -> float:
    if not (file := path / "frame_shift").exists():
        return 0.01  # As Kaldi assumes.
    try:
        return float(read_text(file))
    except ValueError:
        raise UserError(f"{file}: expected one number, in seconds") from None

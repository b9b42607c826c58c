"""Preparing a data directory for training: an example is an utterance at one speed, without its silence.

The examples' frames go into archives. With noise or reverberation they are computed at each step instead, and the
archives hold only where the speech is.
"""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.data.archives import ArchiveWriter, Location
from subtools.data.audio import split_offset
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.fanout import Result, step_stems
from subtools.data.rows import checksum
from subtools.data.tables import format_table
from subtools.errors import UserError
from subtools.features.augment import Augmenter
from subtools.features.fanout import fan_out_features
from subtools.features.speeds import at_speed
from subtools.files import write_text
from subtools.jobs.dispatch import Jobs
from subtools.options import Options
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.frontend import TABLES, FrontEnd
from subtools.speaker.speech import find_speech
from subtools.speaker.start import start_model
from subtools.training.holdout import choose_validation

logger = logging.getLogger(__name__)


class Example(NamedTuple):
    utt: str
    label: int
    speed: float
    frames: int
    location: Location


@dataclass(frozen=True)
class Examples:
    """Held in arrays, which loading processes share, and not as millions of objects, which each would copy.

    Example `n * len(speeds) + s` is utterance n at speed s.
    """

    frontend: FrontEnd  # That made them.
    speeds: tuple[float, ...]
    folder: Path
    columns: dict[str, np.ndarray]  # For each utterance its `utt` and `job`, and by speed `frames` and `offset`.
    speakers: list[str]
    labels: np.ndarray  # (utterances, speeds)
    held_out: np.ndarray  # For each utterance.
    identity: dict[str, object]  # The same for the same data, wherever it is stored and however many jobs made it.

    def __getitem__(self, number: int) -> Example:
        place = row, speed = divmod(number, len(self.speeds))
        location = Location(f"{self.folder}/{self.columns['job'][row]}.ark", int(self.columns["offset"][place]))
        utt = at_speed(self.columns["utt"][row].decode(), self.speeds[speed])
        return Example(utt, int(self.labels[place]), self.speeds[speed], int(self.columns["frames"][place]), location)

    def training_frames(self) -> np.ndarray:
        """Of each example, and 0 for those held out."""
        return (self.columns["frames"] * ~self.held_out[:, None]).ravel()

    def natural(self, held_out: bool) -> np.ndarray:
        """The numbers of the validation or the training examples at the speed nearest to 1."""
        speed = int(np.abs(np.subtract(self.speeds, 1)).argmin())
        rows = np.flatnonzero((self.held_out == held_out) & (self.columns["frames"][:, speed] > 0))
        return rows * len(self.speeds) + speed


class InputSettings(Options):
    frontend: FrontEnd
    speeds: tuple[float, ...]
    from_audio: bool


def prepare(config: SpeakerConfig, path: Path, jobs: Jobs) -> Examples:
    identity: dict[str, object] = {}
    if config.start_from:
        identity["start_from"] = start_model(config).description.id
    if from_audio := config.augment.is_on:
        identity["augment"] = Augmenter(config.augment, config.frontend.features.sample_frequency).check()
    data = DataDir.read(path, AUDIO_TABLES if from_audio and not config.frontend.vad else TABLES)
    data.require("utt2spk")
    if from_audio and "wav.scp" not in data:
        raise UserError(f"{path / 'wav.scp'}: no such file, but noise and reverberation are added to the audio")
    if len(set(data.utt2spk.values())) < 2:
        raise UserError(f"{path / 'utt2spk'}: training needs at least two speakers")
    speeds = tuple(sorted(set(config.examples.speeds)))
    settings = InputSettings(frontend=config.frontend.fitted(data, jobs), speeds=speeds, from_audio=from_audio)
    stem, log = step_stems("examples", path)
    folder = fan_out_features(config.frontend.features, _examples_job, data, settings, stem, log, jobs).folder
    utt2spk = data.utt2spk
    del data  # The other tables of a million utterances take hundreds of megabytes.

    columns = _read_columns(folder)
    utt2spk = {utt: utt2spk[utt] for utt in map(bytes.decode, columns["utt"].tolist())}
    speakers, labels = _labels(list(utt2spk.values()), speeds)
    chosen = choose_validation(utt2spk, config.examples.valid_share, config.examples.valid_limit)
    for name, wanted in (("train", False), ("valid", True)):
        write_text(path / "lists" / name, format_table(row for row in utt2spk.items() if (row[0] in chosen) == wanted))
    held_out = np.array([utt in chosen for utt in utt2spk])
    count = int(np.count_nonzero(columns["frames"][~held_out]))
    contents = zlib.crc32(" ".join(speakers).encode())
    for column in (columns.pop("checksum"), labels, held_out):
        contents = zlib.crc32(column.tobytes(), contents)
    identity |= {"examples": count, "speakers": len(speakers), "contents": f"{contents:08x}"}
    voices = f"{len(speakers) // len(speeds)} speakers" + f" at {len(speeds)} speeds" * (len(speeds) > 1)
    logger.info(f"{path}: {count} training examples of {voices}, and {len(chosen)} for validation")
    return Examples(settings.frontend, speeds, folder, columns, speakers, labels, held_out, identity)


def _labels(owners: list[str], speeds: tuple[float, ...]) -> tuple[list[str], np.ndarray]:
    """The sorted speakers, among which each speed counts apart, and the (utterances, speeds) places in that list."""
    codes = {speaker: code for code, speaker in enumerate(set(owners))}
    names, labels = np.unique(
        [[at_speed(speaker, speed) for speed in speeds] for speaker in codes], return_inverse=True
    )
    return names.tolist(), labels.astype(np.int32)[[codes[speaker] for speaker in owners]]


def _read_columns(folder: Path) -> dict[str, np.ndarray]:
    """Those of all jobs, sorted by utterance."""
    parts = [dict(np.load(file)) for file in folder.glob("*.npz")]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = columns["utt"].argsort(kind="stable")
    return {name: column[order] for name, column in columns.items()}


class _Stored(NamedTuple):
    utt: str
    speed: float
    frames: int
    offset: int
    checksum: int
    notes: list[str]


def _examples_job(data: DataDir, out: Path, settings: InputSettings) -> dict[str, Result]:
    rows = {utt: row for row, utt in enumerate(data.utterances)}
    shape = (len(rows), len(settings.speeds))
    frames, offsets, checksums = np.zeros(shape, np.int32), np.zeros(shape, np.int64), np.zeros(shape, np.uint32)
    results: dict[str, Result] = dict.fromkeys(rows, {"skipped": "shorter than one frame"})  # noqa: RUF024
    for stored in (_store_speech if settings.from_audio else _store_frames)(data, out, settings):
        place = rows[stored.utt], settings.speeds.index(stored.speed)
        frames[place], offsets[place], checksums[place] = stored.frames, stored.offset, stored.checksum
        results[stored.utt] = {"notes": stored.notes} if stored.notes else {}
    utts, job, kept = np.array([utt.encode() for utt in rows]), np.full(len(rows), int(out.name)), frames.any(axis=1)
    np.savez(out, utt=utts[kept], job=job[kept], frames=frames[kept], offset=offsets[kept], checksum=checksums[kept])
    return results


def _store_frames(data: DataDir, out: Path, settings: InputSettings) -> Iterator[_Stored]:
    with ArchiveWriter(out, compress=True) as archive:
        for utt, speed, frames, notes in settings.frontend.inputs(data, settings.speeds, as_stored=True):
            if len(frames):
                _, offset = split_offset(archive.write(utt, frames))
                yield _Stored(utt, speed, len(frames), offset, checksum(frames), notes)


def _store_speech(data: DataDir, out: Path, settings: InputSettings) -> Iterator[_Stored]:
    with out.with_suffix(".ark").open("wb") as archive:
        for utt, speech, crc, notes in find_speech(data, settings.frontend):
            archive.write(f"{utt} ".encode())
            offset = archive.tell()
            archive.write(speech.to_line())
            for speed in settings.speeds:
                if frames := speech.frames(speed):
                    yield _Stored(utt, speed, frames, offset, crc, notes)

"""Preparing a data directory for training: the network's inputs in archives, and the lists that divide them."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from subtools.data.archives import ArchiveWriter
from subtools.data.directory import DataDir
from subtools.data.fanout import Result, fan_out
from subtools.data.rows import checksum
from subtools.data.tables import format_table
from subtools.errors import UserError
from subtools.features.frontend import TABLES, FrontEnd
from subtools.features.reader import shortcuts
from subtools.features.steps import places, warm_up
from subtools.files import digest, write_text
from subtools.jobs.dispatch import Jobs
from subtools.options import Options
from subtools.speaker.config import SpeakerConfig
from subtools.training.holdout import choose_validation

logger = logging.getLogger(__name__)


class Example(NamedTuple):
    """An utterance at one speed, normalised and without its silence."""

    utt: str
    speaker: str
    frames: int
    location: str
    checksum: int


@dataclass(frozen=True)
class Examples:
    frontend: FrontEnd  # That made them.
    train: list[Example]
    valid: list[Example]
    natural: list[Example]  # Those of `train` at the speed nearest to 1.

    @property
    def speakers(self) -> list[str]:
        return sorted({example.speaker for example in self.train})

    def describe(self) -> dict[str, object]:
        """The same for the same data, wherever it is stored and however many jobs made it."""
        contents = digest([(example.utt, example.speaker, example.checksum) for example in self.train])
        return {"examples": len(self.train), "speakers": len(self.speakers), "contents": contents}


class InputSettings(Options):
    frontend: FrontEnd
    speeds: tuple[float, ...]


def prepare(config: SpeakerConfig, path: Path, jobs: Jobs) -> Examples:
    data = DataDir.read(path, TABLES)
    data.require("utt2spk")
    if len(data.spk2utt) < 2:
        raise UserError(f"{path / 'utt2spk'}: training needs at least two speakers")
    settings = InputSettings(
        frontend=config.frontend.fitted(data, jobs), speeds=tuple(sorted(set(config.examples.speeds)))
    )
    stem, log = places("examples", path, None, None)
    output = fan_out(
        _inputs_job, data, settings, stem, log, jobs,
        shortcuts=shortcuts(data), warm_up=lambda: warm_up(config.frontend.features),
    )  # fmt: skip
    utt2spk = {utt: data.utt2spk[utt] for utt in output.results}
    held_out = choose_validation(utt2spk, config.examples.valid_share, config.examples.valid_limit)
    examples = Examples(settings.frontend, [], [], [])
    natural_speed = min(settings.speeds, key=lambda speed: abs(speed - 1))
    for utt, result in output.results.items():
        for speed, frames, location, crc in result["copies"]:
            prefix = "" if speed == 1 else f"sp{speed:g}-"
            example = Example(prefix + utt, prefix + data.utt2spk[utt], frames, f"{output.folder}/{location}", crc)
            if utt not in held_out:
                examples.train.append(example)
            if speed == natural_speed:
                (examples.valid if utt in held_out else examples.natural).append(example)
    for name, listed in (("train", examples.train), ("valid", examples.valid)):
        write_text(path / "lists" / name, format_table((example.utt, example.speaker) for example in listed))
    logger.info(
        f"{path}: {len(examples.train)} training examples of {len(examples.speakers)} speakers, "
        f"and {len(examples.valid)} for validation"
    )
    return examples


def _inputs_job(data: DataDir, out: Path, settings: InputSettings) -> dict[str, Result]:
    results: dict[str, Result] = {utt: {"skipped": "shorter than one frame"} for utt in data.utterances}
    with ArchiveWriter(out, compress=True) as archive:
        for utt, speed, frames, notes in settings.frontend.inputs(data, settings.speeds):
            if len(frames):
                copy = (speed, len(frames), archive.write(utt, frames), checksum(frames))
                results[utt] = {"copies": [*results[utt].get("copies", []), copy], "notes": notes}
    return results

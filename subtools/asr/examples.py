"""Preparing a data directory for training: copies at several speeds, a front end fitted to them, and supervision."""

import logging
import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from subtools.asr.config import AsrConfig
from subtools.asr.frontend import FrontEnd, FrontEndConfig, Inputs
from subtools.asr.lang import Lang
from subtools.asr.start import start_model
from subtools.asr.supervision import Supervision
from subtools.data.archives import ArchiveWriter
from subtools.data.directory import DataDir
from subtools.data.fanout import Result, fan_out, step_stems
from subtools.data.tables import Table, format_table
from subtools.data.utterances import in_recording_order
from subtools.errors import UserError, some_of
from subtools.features.cmvn_step import global_statistics
from subtools.features.fanout import fan_out_features
from subtools.features.online_cmvn import OnlineCmvnOptions
from subtools.features.options import FeatureOptions
from subtools.features.reader import TABLES, FeatureReader
from subtools.features.speeds import at_speed
from subtools.files import digest, locked, remove_partials, staged, write_text
from subtools.ivector.extract import pseudo_speakers
from subtools.ivector.extractor import Extractor
from subtools.jobs.dispatch import Jobs
from subtools.options import Options
from subtools.training.holdout import choose_validation

logger = logging.getLogger(__name__)


class Example(NamedTuple):
    """An utterance at one speed, as it leaves the front end."""

    utt: str
    text: str
    frames: int
    fewest: int  # The frames that its transcript needs.
    feats: str
    ivectors: str | None
    checksum: int


@dataclass(frozen=True)
class Examples:
    frontend: FrontEnd
    supervision: Supervision
    train: list[Example]
    valid: list[Example]
    start: str | None  # The id of the model to start from.

    def describe(self) -> dict[str, object]:
        """The same for the same data, wherever it is stored and however many jobs made it."""
        contents = digest([(example.utt, example.text, example.checksum) for example in self.train])
        described = {"examples": len(self.train), "lang": self.supervision.pronounce.lang.id, "contents": contents}
        return described | ({"start_from": self.start} if self.start else {})


class SpeedSettings(Options):
    features: FeatureOptions
    speeds: tuple[float, ...]


class InputSettings(Options):
    frontend: FrontEndConfig
    folder: Path
    max_frames: int


def prepare(config: AsrConfig, path: Path, jobs: Jobs) -> Examples:
    data = DataDir.read(path, [*TABLES, "text"])
    if missing := [utt for utt in data.utterances if utt not in data["text"]]:
        raise UserError(f"{path / 'text'}: no transcript for {some_of(missing)}; run utils/fix_data_dir.sh")
    text, lang = {utt: data["text"][utt] for utt in data.utterances}, Lang.read(config.lang)
    supervision = _supervision(config, lang, text, path)
    speeds = tuple(sorted(set(config.examples.speeds)))
    copies = _at_speeds(data.only(*TABLES), SpeedSettings(features=config.frontend.features, speeds=speeds), jobs)
    original, start = copies["utt2uniq"], start_model(config.start_from) if config.start_from else None
    frontend = start.frontend if start else _fit_front_end(config.frontend, copies, jobs)
    folder = _once(path / f"data/frontend.{frontend.id}", frontend.write)

    step = config.network.subsampling
    fewest = {utt: max(1, (supervision.min_frames(words.split()) - 1) * step + 1) for utt, words in text.items()}
    copies.tables["utt2fewest"] = {utt: str(fewest[original[utt]]) for utt in original}
    settings = InputSettings(frontend=config.frontend, folder=folder, max_frames=config.examples.max_frames)
    copies = pseudo_speakers(copies, config.examples.speaker_utterances)
    output = fan_out(_inputs_job, copies, settings, *step_stems("asr_inputs", path), jobs, keep="speaker")

    # Without utt2spk each utterance is its own speaker, and none could be spared.
    speakers = {utt: data.utt2spk[utt] if len(data.spk2utt) < len(text) else "" for utt in text}
    held_out = choose_validation(speakers, config.examples.valid_share, config.examples.valid_limit)
    prepared = Examples(
        FrontEnd.read(folder, config.frontend), supervision, [], [], start.description.id if start else None
    )
    natural = min(speeds, key=lambda speed: abs(speed - 1))
    for copy, result in output.results.items():
        utt = original[copy]
        feats, ivectors = (result[name] and f"{output.folder}/{result[name]}" for name in ("feats", "ivectors"))
        example = Example(copy, text[utt], result["frames"], fewest[utt], feats, ivectors, result["checksum"])
        if utt not in held_out:
            prepared.train.append(example)
        elif copy == at_speed(utt, natural):
            prepared.valid.append(example)
    for name, listed in (("asr_train", prepared.train), ("asr_valid", prepared.valid)):
        write_text(path / "lists" / name, format_table((example.utt, example.frames) for example in listed))
    logger.info(
        f"{path}: {len(prepared.train)} training examples of {sum(example.frames for example in prepared.train):,} "
        f"frames, and {len(prepared.valid)} for validation"
    )
    return prepared


def _once(folder: Path, write: Callable[[Path], None]) -> Path:
    """The folder is named after what goes into it, so it is made only if it is missing, and never changes."""
    with locked(folder.with_name(f".{folder.name}.lock")):
        if not folder.exists():
            remove_partials(folder.parent, folder.name)
            with staged(folder) as partial:
                partial.mkdir()
                write(partial)
    return folder.absolute()


def _supervision(config: AsrConfig, lang: Lang, text: Table, path: Path) -> Supervision:
    def write(folder: Path) -> None:
        Supervision.estimate(lang, [words.split() for words in text.values()], config.supervision).write(folder)

    name = digest(lang.id, config.supervision.model_dump(), text)
    return Supervision.read(_once(path / f"data/supervision.{name}", write))


def _fit_front_end(config: FrontEndConfig, copies: DataDir, jobs: Jobs) -> FrontEnd:
    copies, extractor = copies.only("feats.scp", "utt2spk"), None
    if config.ivectors:
        if not (source := config.ivectors.extractor):
            from subtools.ivector.train import train_extractor

            source = copies.path / f"data/extractor.{digest(config.ivectors.train.model_dump(), copies.tables)}"
            train_extractor(copies, source, config.ivectors.train, jobs)
        extractor = Extractor.read(source)
    is_online = isinstance(config.cmvn, OnlineCmvnOptions)
    return FrontEnd(config, global_statistics(copies, config.features, jobs) if is_online else None, extractor)


def _at_speeds(data: DataDir, settings: SpeedSettings, jobs: Jobs) -> DataDir:
    """The features of all copies, named as Kaldi names them. Each speed makes new speakers."""
    output = fan_out_features(settings.features, _speeds_job, data, settings, *step_stems("speeds", data.path), jobs)
    tables: dict[str, Table] = {"feats.scp": {}, "utt2spk": {}, "utt2uniq": {}}
    for utt, result in output.results.items():
        for prefix, location in result["copies"].items():
            if prefix + utt in tables["utt2uniq"]:
                raise UserError(f"{data.path}: it has copies at other speeds already; set examples.speeds to [1]")
            for table, value in zip(tables.values(), (f"{output.folder}/{location}", prefix + data.utt2spk[utt], utt)):
                table[prefix + utt] = value
    return DataDir(data.path, tables)


def _speeds_job(data: DataDir, out: Path, settings: SpeedSettings) -> dict[str, Result]:
    results: dict[str, Result] = {}
    with (
        closing(FeatureReader(data, settings.features, as_stored=True)) as reader,
        ArchiveWriter(out, compress=True) as archive,
    ):
        for utt in in_recording_order(data):
            copies = {}
            for speed in settings.speeds:
                if len(frames := reader.frames(utt, speed)):
                    copies[at_speed("", speed)] = archive.write(at_speed(utt, speed), frames)
            results[utt] = (
                {"copies": copies, "notes": reader.notes} if copies else {"skipped": "shorter than one frame"}
            )
    return results


def _inputs_job(data: DataDir, out: Path, settings: InputSettings) -> dict[str, Result]:
    results: dict[str, Result] = {}
    with ArchiveWriter(out, compress=True) as archive, ArchiveWriter(out.with_suffix(".ivectors"), True) as rows:
        for utt, pieces, _ in FrontEnd.read(settings.folder, settings.frontend).inputs(data):
            feats, ivectors = Inputs.join(pieces)
            if len(feats) < (fewest := int(data["utt2fewest"][utt])):
                results[utt] = {"skipped": f"too short for its transcript: {len(feats)} frames, but it needs {fewest}"}
            elif len(feats) > settings.max_frames:
                results[utt] = {"skipped": f"{len(feats)} frames, which is over examples.max_frames"}
            else:
                results[utt] = {
                    "frames": len(feats),
                    "feats": archive.write(utt, feats),
                    "ivectors": rows.write(utt, ivectors) if ivectors.size else None,
                    "checksum": zlib.crc32(feats.tobytes() + ivectors.tobytes()),
                }
    return results

"""The steps that add feats.scp and vad.scp to a data directory."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np

from subtools.data.archives import ArchiveWriter, Location, as_features
from subtools.data.backups import replace_table, retire
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.fanout import Result, fan_out, step_stems
from subtools.data.stamps import fingerprint
from subtools.data.tables import format_table, write_table
from subtools.data.utterances import AudioReader, in_recording_order, read_audio
from subtools.errors import UserError, located
from subtools.features.fanout import fan_out_features
from subtools.features.options import FbankOptions, FeatureOptions, MfccOptions
from subtools.features.reader import is_ours
from subtools.features.stored import FeatureSettings, origin
from subtools.features.vad import EnergyVad
from subtools.files import write_text
from subtools.jobs.dispatch import Jobs
from subtools.options import Options

logger = logging.getLogger(__name__)


def make_features(
    path: Path,
    settings: FeatureSettings,
    jobs: Jobs,
    log_dir: Path | None = None,
    archive_dir: Path | None = None,
    write_utt2num_frames: bool = True,
    write_utt2dur: bool = True,
) -> None:
    data, options = DataDir.read(path, AUDIO_TABLES), settings.features
    data.require("wav.scp")
    stem, log = step_stems(options.type, path, log_dir, archive_dir)
    output = fan_out_features(options, _features_job, data, settings, stem, log, jobs)
    scp = output.script("feats")
    if not (path / "feats.scp").exists() or (path / "feats.scp").read_bytes() != format_table(scp.items()).encode():
        retire(path, ["vad.scp", "cmvn.scp", "utt2num_frames", "feats.scp"])
    if write_utt2num_frames:
        write_table(path / "utt2num_frames", output.column("frames"))
    if write_utt2dur:
        write_table(path / "utt2dur", output.column("seconds"))
    if "utt2spk" in data:
        write_text(path / "spk2utt", data.only("utt2spk").contents()["spk2utt"])  # Kaldi's later steps need it.
    write_text(path / "frame_shift", f"{options.frame_shift / 1000:g}\n")
    write_table(path / "feats.scp", scp)
    hours = sum(output.column("seconds").values()) / 3600
    logger.info(f"{path}: {options.dim}-dimensional {options.type} for {len(scp)} utterances, {hours:.2f} hours")


def _features_job(data: DataDir, out: Path, settings: FeatureSettings) -> dict[str, Result]:
    from subtools.features import from_audio

    results: dict[str, Result] = {}
    options = settings.features
    with ArchiveWriter(out, settings.compress) as feats, ArchiveWriter(out.with_suffix(".energy")) as energies:
        for utt, audio in read_audio(data):
            with located(f"{data.path}: utterance {utt}"):
                frames, log_energy = from_audio.compute(data, utt, audio, options)
            if not len(frames) or audio.seconds < options.min_duration:
                limit = "min-duration" if len(frames) else "one frame"
                results[utt] = {"skipped": f"{audio.seconds:g} s is shorter than {limit}"}
                continue
            results[utt] = {
                "feats": feats.write(utt, frames),
                "energy": energies.write(utt, log_energy),
                "frames": len(frames),
                "seconds": round(audio.seconds, 6),
                "audio": fingerprint(data, utt),
                "notes": from_audio.conversions(audio, options),
            }
    return results


class VadSettings(Options):
    vad: EnergyVad
    kaldi_features: FeatureOptions  # The framing to assume for features that have no record.


def make_vad(
    path: Path, vad: EnergyVad, jobs: Jobs, log_dir: Path | None = None, archive_dir: Path | None = None
) -> None:
    data = DataDir.read(path, [*AUDIO_TABLES, "feats.scp"])
    if not (utts := [utt for utt in data.utterances if utt in data["feats.scp"]]):
        raise UserError(f"{path / 'feats.scp'}: none of the utterances is there; make the features again")
    data = data.subset(utts)
    settings = VadSettings(vad=vad, kaldi_features=_options_left_by_kaldi(path))
    output = fan_out(_vad_job, data, settings, *step_stems("vad", path, log_dir, archive_dir), jobs)
    replace_table(path, "vad.scp", output.script("vad"))
    voiced = sum(output.column("voiced").values()) / sum(output.column("frames").values())
    logger.info(f"{path}: {voiced:.0%} of the frames are voiced")


def has_foreign_vad(path: Path) -> bool:
    entries = DataDir.read(path, [*AUDIO_TABLES, "vad.scp"]).tables.get("vad.scp", {})
    return not all(map(is_ours, entries.values()))


def _options_left_by_kaldi(path: Path) -> FeatureOptions:
    """Kaldi's steps copy their option file into the data directory."""
    if (conf := path / "conf/fbank.conf").exists() and not (path / "conf/mfcc.conf").exists():
        return FbankOptions.from_conf(conf)
    return MfccOptions.from_conf(conf if (conf := path / "conf/mfcc.conf").exists() else None)


def _vad_job(data: DataDir, out: Path, settings: VadSettings) -> dict[str, Result]:
    results = {}
    with ArchiveWriter(out) as archive, closing(AudioReader(data)) as reader:
        for utt in in_recording_order(data):
            with located(f"{data.path / 'feats.scp'}: {utt}"):
                voiced = settings.vad(_log_energy(reader, utt, settings.kaldi_features))
            location = archive.write(utt, voiced.astype(np.float32))
            count = int(np.count_nonzero(voiced))
            notes = [] if count else ["without a voiced frame"]
            results[utt] = {"vad": location, "frames": len(voiced), "voiced": count, "notes": notes}
    return results


def _log_energy(reader: AudioReader, utt: str, assumed: FeatureOptions) -> np.ndarray:
    location = Location.parse(reader.data["feats.scp"][utt])
    if made := origin(location):
        return made.log_energy()
    if "wav.scp" not in reader.data:
        return as_features(location.load())[:, 0]  # All that is left is Kaldi's own rule.

    from subtools.features import from_audio

    energy = from_audio.compute(reader.data, utt, reader[utt], assumed).log_energy
    stored = location.shape()[0]
    if not len(energy) or abs(len(energy) - stored) > 2:
        raise UserError(
            f"{stored} frames are stored, but the audio gives {len(energy)}; "
            f"make the features again, or copy their options to {reader.data.path}/conf/{assumed.type}.conf"
        )
    return energy[np.minimum(np.arange(stored), len(energy) - 1)]  # Appending pitch can shift the count by 2.

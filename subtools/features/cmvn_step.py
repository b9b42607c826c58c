"""Gathering CMVN statistics: each speaker's into cmvn.scp, or those of a whole data directory."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from subtools.data.archives import ArchiveWriter, as_features, load
from subtools.data.backups import replace_table
from subtools.data.directory import DataDir
from subtools.data.fanout import Result, fan_out, step_stems
from subtools.data.tables import group
from subtools.data.utterances import in_recording_order
from subtools.errors import UserError, located
from subtools.features import cmvn
from subtools.features.fanout import fan_out_features
from subtools.features.options import FeatureOptions
from subtools.features.reader import TABLES, FeatureReader, shortcuts
from subtools.jobs.dispatch import Jobs
from subtools.options import Options

QUIETER_SIDE_WEIGHT = 0.01
GLOBAL_SAMPLE = 2000  # Utterances.

logger = logging.getLogger(__name__)


class StatsSettings(Options):
    fake: bool = False  # Statistics that normalise nothing,
    fake_dims: cmvn.Dims = ()  # or nothing in these dimensions.
    two_channel: bool = False  # Count a frame only on the louder side of a telephone call.


def make_cmvn_stats(
    path: Path, settings: StatsSettings, jobs: Jobs, log_dir: Path | None = None, archive_dir: Path | None = None
) -> None:
    data = DataDir.read(path, ["feats.scp", "utt2spk", "reco2file_and_channel"])
    data.require("feats.scp")
    if settings.two_channel:
        jobs = Jobs(1, jobs.cmd)  # The sides of a call are different speakers, and are needed together.
    stem, log = step_stems("cmvn", path, log_dir, archive_dir)
    output = fan_out(_stats_job, data, settings, stem, log, jobs, keep="speaker")
    scp = {data.utt2spk[utt]: location for utt, location in output.script("stats").items()}
    replace_table(path, "cmvn.scp", scp)
    logger.info(f"{path}: CMVN statistics for {len(scp)} speakers")


def _stats_job(data: DataDir, out: Path, settings: StatsSettings) -> dict[str, Result]:
    totals: dict[str, np.ndarray] = {}
    for utt, stats in _by_side(data) if settings.two_channel else _by_utterance(data):
        total = totals.setdefault(data.utt2spk[utt], np.zeros_like(stats))
        if stats.shape != next(iter(totals.values())).shape:
            raise UserError(f"{data.path / 'feats.scp'}: {utt} has another dimension than the utterances before it")
        total += stats
    results: dict[str, Result] = {}
    with ArchiveWriter(out) as archive:
        for speaker, utts in data.spk2utt.items():
            results |= dict.fromkeys(utts, {"stats": archive.write(speaker, _faked(totals[speaker], settings))})  # noqa: RUF024
    return results


def _features(data: DataDir, utt: str) -> np.ndarray:
    with located(f"{data.path / 'feats.scp'}: {utt}"):
        return as_features(load(data["feats.scp"][utt]))


def _by_utterance(data: DataDir) -> Iterator[tuple[str, np.ndarray]]:
    return ((utt, cmvn.statistics(_features(data, utt))) for utt in data.utterances)


def _by_side(data: DataDir) -> Iterator[tuple[str, np.ndarray]]:
    calls = data["reco2file_and_channel"]
    if missing := [utt for utt in data.utterances if not calls.get(utt)]:
        raise UserError(
            f"{data.path / 'reco2file_and_channel'}: no line for {missing[0]}; --two-channel takes whole sides"
        )
    for utts in group({utt: calls[utt].split()[0] for utt in data.utterances}).values():
        sides = [_features(data, utt) for utt in utts]
        if len(sides) != 2 or sides[0].shape != sides[1].shape:
            yield from zip(utts, map(cmvn.statistics, sides))
            continue
        first_is_louder = sides[0][:, 0] > sides[1][:, 0]
        for utt, side, louder in zip(utts, sides, (first_is_louder, ~first_is_louder)):
            yield utt, cmvn.statistics(side[louder]) + QUIETER_SIDE_WEIGHT * cmvn.statistics(side[~louder])


def _faked(stats: np.ndarray, settings: StatsSettings) -> np.ndarray:
    dim = stats.shape[1] - 1
    if max(settings.fake_dims, default=0) >= dim:
        raise UserError(f"--fake-dims must lie between 0 and {dim - 1}")
    if settings.fake:
        stats[0, -1] = 1
    faked = list(range(dim) if settings.fake else settings.fake_dims)
    stats[0, faked], stats[1, faked] = 0, stats[0, -1]
    return stats


class GlobalSettings(Options):
    features: FeatureOptions


def global_statistics(data: DataDir, options: FeatureOptions, jobs: Jobs) -> np.ndarray:
    """From an even sample of the utterances, and the same whatever features of ours happen to be stored."""
    sample = data.subset(data.utterances[:: math.ceil(len(data.utterances) / GLOBAL_SAMPLE)]).only(*TABLES)
    sample = sample.without(*shortcuts(sample))
    stem, log = step_stems("global_cmvn", data.path)
    output = fan_out_features(options, _global_job, sample, GlobalSettings(features=options), stem, log, jobs)
    return np.sum(list(output.column("stats").values()), axis=0)


def _global_job(data: DataDir, out: Path, settings: GlobalSettings) -> dict[str, Result]:
    with closing(FeatureReader(data, settings.features)) as reader:
        return {utt: {"stats": cmvn.statistics(reader.frames(utt)).tolist()} for utt in in_recording_order(data)}

"""`subtools feats`. Options of Kaldi's binaries are written as there: `--name=value`, or in a `--config` file."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, BadParameter, Option

from subtools.cli.common import KALDI_FLAGS, Cmd, Config, Data, Nj, Overrides, command_group, split_flags
from subtools.data.archives import (
    as_features,
    is_specifier,
    load,
    read_object,
    read_specifier,
    read_text_specifier,
    write_specifier,
)
from subtools.data.tables import ungroup
from subtools.errors import UserError, examples, located
from subtools.features import cmvn
from subtools.features.cmvn_step import StatsSettings, make_cmvn_stats
from subtools.features.online_cmvn import OnlineCmvn, OnlineCmvnOptions
from subtools.features.options import FbankOptions, MfccOptions
from subtools.features.steps import make_features, make_vad
from subtools.features.stored import FeatureSettings
from subtools.features.vad import EnergyVad
from subtools.files import locked
from subtools.jobs.dispatch import LOCAL, Jobs

STEP = "DATA [LOG_DIR] [ARCHIVE_DIR]"
PIPE = "RSPECIFIER WSPECIFIER"

app = command_group()
logger = logging.getLogger(__name__)
Conf = Annotated[Path | None, Option("--config", help="A Kaldi option file.")]
StepArguments = Annotated[list[str], Argument(metavar=f"[--name=value]... {STEP}")]


def _step(arguments: list[str]) -> tuple[list[str], Path, Path | None, Path | None]:
    flags, (data, *folders) = split_flags(arguments, STEP)
    log_dir, archive_dir = [*map(Path, folders), None, None][:2]
    return flags, Path(data), log_dir, archive_dir


def _feature_command(kind: type[FbankOptions | MfccOptions]) -> Callable[..., None]:
    def command(
        arguments: StepArguments,
        config: Conf = None,
        nj: Nj = 1,
        cmd: Cmd = LOCAL,
        compress: Annotated[str, Option(metavar="true|false")] = "true",
        write_utt2num_frames: Annotated[str, Option(metavar="true|false")] = "true",
        write_utt2dur: Annotated[str, Option(metavar="true|false")] = "true",
    ) -> None:
        flags, data, log_dir, archive_dir = _step(arguments)
        settings = FeatureSettings(features=kind.from_conf(config, flags), compress=_boolean(compress))
        make_features(
            data, settings, Jobs(nj, cmd), log_dir, archive_dir, _boolean(write_utt2num_frames), _boolean(write_utt2dur)
        )

    return command


def _boolean(word: str) -> bool:
    if word not in ("true", "false"):
        raise BadParameter(f"expected true or false, not {word}")
    return word == "true"


app.command("fbank", help="Compute filterbank features: DATA/feats.scp.", context_settings=KALDI_FLAGS)(
    _feature_command(FbankOptions)
)
app.command("mfcc", help="Compute MFCC features: DATA/feats.scp.", context_settings=KALDI_FLAGS)(
    _feature_command(MfccOptions)
)


@app.command(context_settings=KALDI_FLAGS)
def vad(arguments: StepArguments, config: Conf = None, nj: Nj = 1, cmd: Cmd = LOCAL) -> None:
    """Decide from its energy whether each frame is speech: DATA/vad.scp."""
    flags, data, log_dir, archive_dir = _step(arguments)
    make_vad(data, EnergyVad.from_conf(config, flags), Jobs(nj, cmd), log_dir, archive_dir)


@app.command()
def from_config(config: Config, data: Data, overrides: Overrides = None, nj: Nj = 1, cmd: Cmd = LOCAL) -> None:
    """Compute the features and the VAD that an experiment's config names."""
    from subtools.cli.tasks import read_config

    frontend = read_config(config, overrides).frontend
    with locked(data / "data/.lock"):  # Another experiment's features must not come between the two steps.
        make_features(data, FeatureSettings(features=frontend.features), Jobs(nj, cmd))
        if frontend.vad:
            make_vad(data, frontend.vad, Jobs(nj, cmd))


@app.command()
def cmvn_stats(
    data: Data,
    log_dir: Annotated[Path | None, Argument()] = None,
    archive_dir: Annotated[Path | None, Argument()] = None,
    nj: Nj = 1,
    cmd: Cmd = LOCAL,
    fake: Annotated[bool, Option("--fake", help="Statistics that normalise nothing.")] = False,
    fake_dims: Annotated[str, Option(metavar="13:14:15", help="Dimensions to leave as they are.")] = "",
    two_channel: Annotated[bool, Option("--two-channel", help="Count frames on a call's louder side.")] = False,
) -> None:
    """Compute each speaker's CMVN statistics: DATA/cmvn.scp."""
    values = {"fake": fake, "fake_dims": fake_dims.split(":") if fake_dims else [], "two_channel": two_channel}
    make_cmvn_stats(data, StatsSettings.parse(values, "command line", flags=True), Jobs(nj, cmd), log_dir, archive_dir)


@app.command(context_settings=KALDI_FLAGS)
def apply_cmvn(
    arguments: Annotated[list[str], Argument(metavar=f"[--name=value]... STATS {PIPE}")],
    config: Conf = None,
    utt2spk: Annotated[str, Option(metavar="ark:FILE", help="For statistics by speaker.")] = "",
) -> None:
    """Normalise features. STATS is an rspecifier, or one matrix for all. Takes --norm-means, --norm-vars."""
    flags, (source, rspecifier, wspecifier) = split_flags(arguments, f"STATS {PIPE}")
    options = cmvn.CmvnOptions.from_conf(config, flags)
    speakers = read_text_specifier(utt2spk) if utt2spk else None
    shared = None if is_specifier(source) else read_object(source)
    table = dict(read_specifier(source)) if shared is None else {}

    def normalise(utt: str, features: np.ndarray) -> np.ndarray:
        stats = table.get(speakers.get(utt, "") if speakers else utt, shared)
        if stats is None:
            raise UserError(f"no statistics in {source}" + ("" if speakers else "; is --utt2spk missing?"))
        return cmvn.normalise(features, stats, options)

    _pipe(rspecifier, normalise, wspecifier)


@app.command(context_settings=KALDI_FLAGS)
def apply_cmvn_sliding(
    arguments: Annotated[list[str], Argument(metavar=f"[--name=value]... {PIPE}")], config: Conf = None
) -> None:
    """Normalise over a sliding window. Takes --cmn-window, --min-cmn-window, --center, --norm-vars."""
    flags, (rspecifier, wspecifier) = split_flags(arguments, PIPE)
    normalise = cmvn.SlidingCmvn.from_conf(config, flags)
    _pipe(rspecifier, lambda _, features: normalise(features), wspecifier)


@app.command(context_settings=KALDI_FLAGS)
def apply_cmvn_online(
    arguments: Annotated[list[str], Argument(metavar=f"[--name=value]... GLOBAL_STATS {PIPE}")],
    config: Conf = None,
    spk2utt: Annotated[str, Option(metavar="ark:FILE", help="Start from a speaker's earlier utterances.")] = "",
) -> None:
    """Normalise each frame by those before it.

    Takes --cmn-window, --speaker-frames, --global-frames, --norm-means, --norm-vars, --skip-dims.
    """
    flags, (source, rspecifier, wspecifier) = split_flags(arguments, f"GLOBAL_STATS {PIPE}")
    options, global_stats = OnlineCmvnOptions.from_conf(config, flags), read_object(source)
    with located(source):
        options.check(global_stats)
    speakers = ungroup(read_text_specifier(spk2utt), spk2utt) if spk2utt else {}
    history: dict[str, np.ndarray] = {}

    def normalise(utt: str, features: np.ndarray) -> np.ndarray:
        stream = OnlineCmvn(global_stats, options, history.get(speakers.get(utt, "")))
        result = stream.accept(features)
        if spk2utt:
            history.clear()
            history[speakers[utt]] = stream.speaker_stats
        return result

    _pipe(rspecifier, normalise, wspecifier, _in_order(rspecifier, speakers) if spk2utt else None)


def _in_order(rspecifier: str, utts: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The entries of `utts`, in that order. Those that an archive gives too early wait in memory."""
    is_script = "scp" in rspecifier.partition(":")[0].split(",")
    script = read_text_specifier(rspecifier) if is_script else {}
    entries = iter(()) if is_script else (entry for entry in read_specifier(rspecifier) if entry[0] in utts)
    waiting: dict[str, np.ndarray] = {}
    missing = []
    for utt in utts:
        if utt in script:
            with located(f"{rspecifier}: {utt}"):
                waiting[utt] = load(script[utt])
        while utt not in waiting and (entry := next(entries, None)):
            waiting[entry[0]] = entry[1]
        if utt in waiting:
            yield utt, waiting.pop(utt)
        else:
            missing.append(utt)
    for _ in entries:  # A command that feeds the archive may yet fail.
        pass
    if len(missing) == len(utts):
        raise UserError(f"{rspecifier}: none of the utterances of --spk2utt is there")
    if missing:
        logger.warning(f"{rspecifier}: no features for {examples(missing)}")


def _pipe(
    rspecifier: str,
    transform: Callable[[str, np.ndarray], np.ndarray],
    wspecifier: str,
    entries: Iterable[tuple[str, np.ndarray]] | None = None,
) -> None:
    with write_specifier(wspecifier) as write:
        for utt, array in entries or read_specifier(rspecifier):
            with located(f"{rspecifier}: {utt}"):
                result = transform(utt, as_features(array))
            write(utt, result)

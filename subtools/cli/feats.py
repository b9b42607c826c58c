"""`subtools feats`. Options of Kaldi's binaries are written as there: `--name=value`, or in a `--config` file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from subtools.cli import feats_filters
from subtools.cli.common import (
    KALDI_FLAGS,
    Cmd,
    Config,
    Data,
    DataDirs,
    Kind,
    Nj,
    Overrides,
    command_group,
    split_flags,
)
from subtools.cli.feats_filters import Conf
from subtools.data.directory import DataDir
from subtools.features.cmvn_step import StatsSettings, make_cmvn_stats
from subtools.features.options import FbankOptions, MfccOptions
from subtools.features.steps import has_foreign_vad, make_features, make_vad
from subtools.features.stored import FeatureSettings
from subtools.features.vad import EnergyVad
from subtools.files import locked
from subtools.jobs.dispatch import LOCAL, Jobs

STEP = "DATA [LOG_DIR] [ARCHIVE_DIR]"

app = command_group()
app.add_typer(feats_filters.app)
StepArguments = Annotated[list[str], Argument(metavar=f"[--name=value]... {STEP}")]


def _step(arguments: list[str], kind: type[Kind], conf: Path | None) -> tuple[Kind, Path, Path | None, Path | None]:
    options, (data, *folders) = split_flags(arguments, STEP, kind, conf)
    log_dir, archive_dir = [*map(Path, folders), None, None][:2]
    return options, Path(data), log_dir, archive_dir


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
        options, data, log_dir, archive_dir = _step(arguments, kind, config)
        settings = FeatureSettings(features=options, compress=_boolean(compress))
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
    options, data, log_dir, archive_dir = _step(arguments, EnergyVad, config)
    make_vad(data, options, Jobs(nj, cmd), log_dir, archive_dir)


@app.command()
def from_config(
    config: Config, directories: DataDirs, overrides: Overrides = None, nj: Nj = 1, cmd: Cmd = LOCAL
) -> None:
    """Compute the features and the VAD that an experiment's config names."""
    from subtools.cli.tasks import read_config

    settings = read_config(config, overrides)
    for data in directories:
        DataDir.read(data, [])  # Or the lock would make a misspelt folder.
        with locked(data / "data/.lock"):  # Another experiment's features must not come between the two steps.
            make_features(data, FeatureSettings(features=settings.frontend.features), Jobs(nj, cmd))
            if settings.task == "speaker" and settings.frontend.vad and not has_foreign_vad(data):
                make_vad(data, settings.frontend.vad, Jobs(nj, cmd))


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
    values = {"fake": fake, "fake_dims": fake_dims, "two_channel": two_channel}
    make_cmvn_stats(data, StatsSettings.parse(values, "command line", flags=True), Jobs(nj, cmd), log_dir, archive_dir)

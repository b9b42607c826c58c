"""`subtools ivector`. Options keep Kaldi's names, written `--name value` or `--name=value`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field
from typer import Argument, Option

from subtools.cli.common import KALDI_FLAGS, Cmd, Nj, command_group, split_flags
from subtools.data.directory import DataDir
from subtools.features.online_cmvn import OnlineCmvnOptions
from subtools.ivector.options import ExtractOptions, TrainOptions
from subtools.jobs.dispatch import LOCAL, Jobs
from subtools.options import Options

TRAIN, EXTRACT = "DATA EXTRACTOR", "DATA EXTRACTOR OUT"

app = command_group()
Conf = Annotated[Path | None, Option("--config", help="A file of the options below, as --name=value lines.")]


class StepOptions(ExtractOptions):
    compress: bool = Field(True, description="Store a byte for each value.")
    use_vad: bool = Field(False, description="Count only the frames that DATA/vad.scp marks.")


def _listed(model: type[Options]) -> str:
    """For --help."""
    fields = {name: field for name, field in model.model_fields.items() if field.description}
    flags = (f"--{name.replace('_', '-')} {field.default}".lower() for name, field in fields.items())
    return "\b\nMore options, with their defaults:\n" + "\n".join(
        f"{flag:32}{field.description}" for flag, field in zip(flags, fields.values())
    )


@app.command(context_settings=KALDI_FLAGS, epilog=_listed(TrainOptions))
def train(
    arguments: Annotated[list[str], Argument(metavar=TRAIN)],
    config: Conf = None,
    online_cmvn_config: Annotated[Path | None, Option(help="Options of apply-cmvn-online, in a file.")] = None,
    nj: Nj = 1,
    cmd: Cmd = LOCAL,
) -> None:
    """Train an i-vector extractor on DATA/feats.scp, and write it in Kaldi's files."""
    options, (data, folder) = split_flags(arguments, TRAIN, TrainOptions, config)
    cmvn = OnlineCmvnOptions.from_conf(online_cmvn_config)
    options = options.model_copy(update={"cmvn": cmvn})

    from subtools.ivector.train import train_extractor

    train_extractor(DataDir.read(Path(data), ["feats.scp", "utt2spk"]), Path(folder), options, Jobs(nj, cmd))


@app.command(context_settings=KALDI_FLAGS, epilog=_listed(StepOptions))
def extract(
    arguments: Annotated[list[str], Argument(metavar=EXTRACT)],
    config: Conf = None,
    utts_per_spk_max: Annotated[
        int, Option(min=-1, help="Cut speakers into pseudo-speakers of this many utterances; 2 for training data.")
    ] = -1,
    nj: Nj = 1,
    cmd: Cmd = LOCAL,
) -> None:
    """Estimate online i-vectors for DATA/feats.scp: OUT/ivector_online.scp."""
    step, (path, folder, out) = split_flags(arguments, EXTRACT, StepOptions, config)
    options = ExtractOptions(**step.model_dump(exclude={"compress", "use_vad"}))
    data = DataDir.read(Path(path), ["feats.scp", "utt2spk", *["vad.scp"] * step.use_vad])

    from subtools.ivector.extract import extract_ivectors

    most = max(utts_per_spk_max, 0)
    extract_ivectors(data, Path(folder), Path(out), options, Jobs(nj, cmd), most, step.compress, step.use_vad)

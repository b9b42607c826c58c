"""What the small files beside a chain model say about its input."""

from pathlib import Path

import numpy as np

from subtools.asr.frontend import SpeakerCmvn
from subtools.data.archives import read_matrix
from subtools.errors import UserError, located
from subtools.features.online_cmvn import OnlineCmvnOptions
from subtools.files import read_text
from subtools.nn.config import TdnnfConfig
from subtools.options import read_conf, read_flags

ONLINE_CONF = "conf/online_cmvn.conf"  # Where prepare_online_decoding.sh leaves the options.


def check_subsampling(folder: Path) -> None:
    path = folder / "frame_subsampling_factor"
    if path.exists() and (factor := read_text(path).strip()) != str(TdnnfConfig.subsampling):
        raise UserError(f"{path}: it is {factor[:20]!a}, but only {TdnnfConfig.subsampling} is supported")


def read_cmvn(folder: Path, dim: int) -> tuple[OnlineCmvnOptions | SpeakerCmvn | None, np.ndarray | None]:
    """The normalisation that steps/nnet3/decode.sh would apply, and its global statistics."""
    path = folder / "cmvn_opts"
    if not (folder / "online_cmvn").exists():
        whole = SpeakerCmvn.parse(_flags(path) | {"type": "speaker"}, path, flags=True) if path.exists() else None
        return whole if whole and (whole.norm_means or whole.norm_vars) else None, None
    values = _flags(path) if path.exists() else read_conf(folder / ONLINE_CONF)
    options = OnlineCmvnOptions.parse(values, path if path.exists() else folder / ONLINE_CONF, flags=True)
    stats = read_matrix(source := folder / "global_cmvn.stats")
    with located(source):
        if (found := options.check(stats)) != dim:
            raise UserError(f"the statistics have dimension {found}, but the features {dim}")
    return options, stats.astype(float)


def _flags(path: Path) -> dict[str, str]:
    values = read_flags(path)
    if not (name := values.pop("config", None)):
        return values
    # The name is relative to the recipe's folder, which is above the model unless the model has been moved.
    for folder in (*path.resolve().parents, Path()):
        if (folder / name).is_file():
            return read_conf(folder / name) | values
    raise UserError(f"{path}: it names {name}, which is neither in a folder above it nor in the working directory")

"""The `subtools feats` commands that stand in a pipe as Kaldi's binaries do, from an rspecifier to a wspecifier."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from subtools.cli.common import KALDI_FLAGS, command_group, split_flags
from subtools.data.archives import is_specifier, read_object, read_specifier, read_text_specifier
from subtools.data.tables import ungroup
from subtools.data.transform import transform_archive
from subtools.errors import UserError, located
from subtools.features import cmvn
from subtools.features.online_cmvn import OnlineCmvn, OnlineCmvnOptions

PIPE = "RSPECIFIER WSPECIFIER"

app = command_group()
Conf = Annotated[Path | None, Option("--config", help="A Kaldi option file.")]


@app.command(context_settings=KALDI_FLAGS)
def apply_cmvn(
    arguments: Annotated[list[str], Argument(metavar=f"[--name=value]... STATS {PIPE}")],
    config: Conf = None,
    utt2spk: Annotated[str, Option(metavar="ark:FILE", help="For statistics by speaker.")] = "",
) -> None:
    """Normalise features. STATS is an rspecifier, or one matrix for all. Takes --norm-means, --norm-vars."""
    options, (source, rspecifier, wspecifier) = split_flags(arguments, f"STATS {PIPE}", cmvn.CmvnOptions, config)
    speakers = read_text_specifier(utt2spk) if utt2spk else None
    shared = None if is_specifier(source) else read_object(source)
    table = dict(read_specifier(source)) if shared is None else {}

    def normalise(utt: str, features: np.ndarray) -> np.ndarray:
        stats = table.get(speakers.get(utt, "") if speakers else utt, shared)
        if stats is None:
            raise UserError(f"no statistics in {source}" + ("" if speakers else "; is --utt2spk missing?"))
        return cmvn.normalise(features, stats, options)

    transform_archive(rspecifier, normalise, wspecifier)


@app.command(context_settings=KALDI_FLAGS)
def apply_cmvn_sliding(
    arguments: Annotated[list[str], Argument(metavar=f"[--name=value]... {PIPE}")], config: Conf = None
) -> None:
    """Normalise over a sliding window. Takes --cmn-window, --min-cmn-window, --center, --norm-vars."""
    normalise, (rspecifier, wspecifier) = split_flags(arguments, PIPE, cmvn.SlidingCmvn, config)
    transform_archive(rspecifier, lambda _, features: normalise(features), wspecifier)


@app.command(context_settings=KALDI_FLAGS)
def apply_cmvn_online(
    arguments: Annotated[list[str], Argument(metavar=f"[--name=value]... GLOBAL_STATS {PIPE}")],
    config: Conf = None,
    spk2utt: Annotated[str, Option(metavar="ark:FILE", help="Start from a speaker's earlier utterances.")] = "",
) -> None:
    """Normalise each frame by those before it.

    Takes --cmn-window, --speaker-frames, --global-frames, --norm-means, --norm-vars, --skip-dims.
    """
    options, (source, rspecifier, wspecifier) = split_flags(
        arguments, f"GLOBAL_STATS {PIPE}", OnlineCmvnOptions, config
    )
    global_stats = read_object(source)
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

    transform_archive(rspecifier, normalise, wspecifier, speakers if spk2utt else None)

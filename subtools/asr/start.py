"""Fine-tuning: starting from a model of ours, or from one that was imported."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from subtools.asr.biphones import FILE, KALDI_FILE, Biphones
from subtools.asr.frontend import FrontEndConfig
from subtools.asr.model import AsrModel
from subtools.errors import located, some_of
from subtools.files import read_json
from subtools.nn.config import TdnnfConfig
from subtools.training.experiment import differences

Weights = dict[str, np.ndarray]
LAST = "output.3."  # The layer with a row for each output.

logger = logging.getLogger(__name__)


def start_model(path: Path) -> AsrModel:
    with located("start_from"):
        return AsrModel.read(path)


def with_defaults(values: dict[str, Any]) -> dict[str, Any]:
    """A config's values, with the front end and the network's shape of the model that it starts from."""
    described, network = start_model(Path(values["start_from"])).description, values.get("network", {})
    if not isinstance(network, dict):
        return values  # To be refused in the usual words.
    shape = described.network.model_dump(mode="json", exclude={"dropout"})
    given = FrontEndConfig.parse(values["frontend"], "frontend") if "frontend" in values else described.frontend
    theirs, ours = (
        side.model_dump(exclude={"ivectors": {"train", "extractor"}}) for side in (described.frontend, given)
    )
    changes = [*differences(theirs, ours, "frontend")]
    changes += differences(shape, {key: network.get(key, shape[key]) for key in shape}, "network")
    if changes:
        raise ValueError(f"with start_from, keep the model's front end and shape or leave them out: {changes[0]}")
    return values | {"frontend": described.frontend.model_dump(mode="json"), "network": shape | network}


def start_weights(path: Path, fresh: Weights, outputs: Biphones) -> Weights:
    """The network's weights. Its last layer stays `fresh`, but for the phones that the model has too."""
    model = start_model(path)
    weights = model.network_weights(fresh)
    sources = _sources(model.path, outputs)
    for name in (f"{LAST}weight", f"{LAST}bias"):
        known, weights[name] = weights[name], fresh[name].copy()
        for unit, pairs in enumerate(sources):
            if pairs:
                weights[name][2 * unit : 2 * unit + 2] = known[np.array(pairs)].mean(axis=0)
    if new := sorted({phone for phone, pairs in zip(outputs.phones, sources) if not pairs}):
        logger.warning(f"{model.path} names no outputs for the phones {some_of(new)}, so theirs start afresh")
    return weights


def _sources(folder: Path, outputs: Biphones) -> list[list[tuple[int, int]]]:
    """For each unit, the model's pairs of outputs that stand for it: the same unit, or the phone in any context."""
    if (folder / FILE).exists():
        old = Biphones.read(folder)
        units = [*(("", phone) for phone in outputs.monophones), *outputs.pairs]
        firsts = [[2 * old.unit(left, phone)] if phone in old.monophones else [] for left, phone in units]
        return [[(first, first + 1) for first in found] for found in firsts]
    named: dict[str, list[tuple[int, int]]] = {}
    for phone, pairs in (read_json(folder / KALDI_FILE)["phones"] if (folder / KALDI_FILE).exists() else {}).items():
        for name in {phone, re.sub("_[BIES]$", "", phone)}:  # With and without its place in the word.
            named.setdefault(name, []).extend(pairs)
    return [named.get(phone, []) for phone in outputs.phones]


def renormalised(weights: Weights, config: TdnnfConfig, frames: np.ndarray, epsilon: float) -> Weights:
    """The same network, with the statistics of these frames in its input norm and the difference in its first layer.

    Training normalises by the batch, so other statistics than the data's would undo what the network knows.
    """
    names = [f"input_norm.batch.running_{moment}" for moment in ("mean", "var")]
    mean, variance = frames.mean(axis=0, dtype=float), frames.var(axis=0, dtype=float)
    deviation, matrix = np.sqrt(weights[names[1]] + epsilon), weights["first.affine.weight"].copy()
    spliced = matrix[:, : config.input_frames * len(mean)]
    bias = weights["first.affine.bias"] + spliced @ np.tile((mean - weights[names[0]]) / deviation, config.input_frames)
    spliced *= np.tile(np.sqrt(variance + epsilon) / deviation, config.input_frames)
    return weights | {names[0]: mean, names[1]: variance, "first.affine.weight": matrix, "first.affine.bias": bias}

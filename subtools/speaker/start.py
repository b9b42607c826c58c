"""Starting from an existing model, for longer, large-margin or domain training."""

import logging
from collections.abc import Sequence

import numpy as np

from subtools.errors import UserError, located
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.model import SpeakerModel
from subtools.training.experiment import differences

Weights = dict[str, np.ndarray]
logger = logging.getLogger(__name__)


def start_model(config: SpeakerConfig) -> SpeakerModel:
    """The model that `start_from` names, if its weights suit the config."""
    assert config.start_from
    with located("start_from"):
        model = SpeakerModel.read(config.start_from)
    theirs, ours = (
        side.model_dump(mode="json", include={"network": True, "frontend": {"features"}})
        for side in (model.description, config)
    )
    if changes := list(differences(theirs, ours)):
        shown = "; ".join(changes[:3])
        raise UserError(f"start_from: the config must keep the network and features of {model.path}, but has {shown}")
    return model


def start_weights(config: SpeakerConfig, fresh: Weights, speakers: Sequence[str]) -> Weights:
    """The model's network, and its head's rows for the `speakers` that it knows by name. The rest stays `fresh`."""
    model = start_model(config)
    network = [name for name in fresh if name.startswith("network.")]
    stored = model.weights(network)
    weights = fresh | {name: stored[name] for name in network}
    known = {speaker: row for row, speaker in enumerate(model.description.speakers)}
    old, new = _head(stored, len(known)), _head(fresh, len(speakers))
    if _shapes(old) != _shapes(new):
        logger.warning(f"{model.path} has no head of the config's shape, so only its network is taken")
        return weights
    shared = [row for row, speaker in enumerate(speakers) if speaker in known]
    for name, values in old.items():
        if _is_by_speaker(name):
            weights[name] = new[name].copy()
            weights[name][shared] = values[[known[speakers[row]] for row in shared]]
            weights[name] = weights[name].reshape(fresh[name].shape)
        else:
            weights[name] = values
    logger.info(f"starting from {model.path}, whose head knows {len(shared)} of the {len(speakers)} speakers")
    return weights


def _is_by_speaker(name: str) -> bool:
    return name.startswith("head.classifier.")


def _head(weights: Weights, speakers: int) -> Weights:
    """With all of a speaker's sub-centres in one row."""
    head = {name: values for name, values in weights.items() if name.startswith("head.")}
    return {name: values.reshape(speakers, -1) if _is_by_speaker(name) else values for name, values in head.items()}


def _shapes(head: Weights) -> dict[str, tuple[int, ...]]:
    return {name: values.shape[_is_by_speaker(name) :] for name, values in head.items()}

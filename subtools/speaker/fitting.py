"""Fitting a model's back end to a data directory, and calibrating it on held-out speakers."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from subtools.data.directory import DataDir
from subtools.data.trials import read_trials
from subtools.errors import UserError, located, some_of
from subtools.features.speeds import at_speed, without_speed
from subtools.speaker.backend import Backend, BackendOptions
from subtools.speaker.embeddings import read_embeddings
from subtools.speaker.model import SpeakerModel
from subtools.speaker.scores import score_trials

TABLES = ("utt2spk", "segments", "wav.scp")

logger = logging.getLogger(__name__)


def fit(
    model: SpeakerModel, path: Path, embeddings: Path, options: BackendOptions, held_out: tuple[Path, Path] | None
) -> None:
    data = DataDir.read(path, TABLES)
    speeds = sorted(set(options.speeds or [1]))
    groups = [[at_speed(utt, speed) for utt in utts] for speed in speeds for utts in data.spk2utt.values()]
    rows = read_embeddings(model, embeddings, [utt for utts in groups for utt in utts])
    with located(path):
        backend = Backend.fit(rows, np.array([len(utts) for utts in groups]), options)
    if held_out:
        backend = _calibrated(model, backend, *held_out, heard={*model.description.heard, *data.spk2utt})
    else:
        with suppress(UserError, OSError):  # A damaged one is simply replaced.
            if Backend.load(model).calibration is not None:
                logger.warning(f"{model.path}: the old calibration does not fit the new back end; see --held-out")
    backend.save(model)
    logger.info(f"{model.path}: back end fitted to {len(rows)} embeddings of {len(groups)} speakers: {backend}")


def check_held_out(path: Path, heard: Collection[str]) -> None:
    """At another speed, it is still the same person."""
    data, people = DataDir.read(path, TABLES), set(map(without_speed, heard))
    data.require("utt2spk")
    if known := [speaker for speaker in data.spk2utt if without_speed(speaker) in people]:
        raise UserError(f"{path}: must have new speakers, but the model has learnt from {some_of(known)}")


def _calibrated(model: SpeakerModel, backend: Backend, path: Path, embeddings: Path, heard: Collection[str]) -> Backend:
    check_held_out(path, heard)
    if not (file := path / "trials").exists():
        raise UserError(f"{file}: no such file; `subtools data trials` makes it")
    trials = read_trials(file)
    if trials.is_target is None or trials.is_target.all() or not trials.is_target.any():
        raise UserError(f"{file}: calibration needs both target and nontarget trials")
    with located(file):
        scores = score_trials(model, backend, trials, embeddings, embeddings)
        return replace(backend, calibration=calibrate(scores, trials.is_target))


def calibrate(scores: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """The scale and offset that make scores log-likelihood ratios: logistic regression at even odds.

    The labels are softened as by Platt (1999), so that a few trials without an error do not claim certainty.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    if scores[is_target].mean() <= scores[~is_target].mean():
        raise UserError("targets score no higher than nontargets, so there is nothing to calibrate")
    alike = np.where(is_target, is_target.sum(), (~is_target).sum())
    labels, weights = np.where(is_target, alike + 1, 1) / (alike + 2), 1 / alike
    mean, spread = scores.mean(), scores.std()
    standard = (scores - mean) / spread

    def loss(line: np.ndarray) -> tuple[float, list[float]]:
        ratios = line[0] * standard + line[1]
        slopes = weights * (expit(ratios) - labels)
        return weights @ (np.logaddexp(0, ratios) - labels * ratios), [slopes @ standard, slopes.sum()]

    scale, offset = minimize(loss, [0, 0], jac=True, tol=1e-9).x
    return np.array([scale / spread, offset - scale * mean / spread])

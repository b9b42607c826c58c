"""Embedding and comparing single recordings: what `subtools.load` gives for a speaker model."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from subtools.data.sounds import Sound, sound_blocks
from subtools.errors import UserError
from subtools.features.extractor import FeatureExtractor
from subtools.features.stored import Features
from subtools.features.vad import EnergyVad
from subtools.inference.devices import Precision
from subtools.speaker.backend import Backend
from subtools.speaker.embed import Embedder
from subtools.speaker.metrics import bayes_threshold
from subtools.speaker.model import SpeakerModel

MIN_SPEECH = 1.0  # Seconds.
STEADY = 0.2  # A deviation of the frames' log energy, about 1 dB, that speech is far above.


@dataclass(frozen=True)
class Verdict:
    score: float  # A natural log-likelihood ratio, if the model is calibrated.
    threshold: float

    @property
    def same_speaker(self) -> bool:
        return self.score > self.threshold

    def __bool__(self) -> bool:
        """So that `if model.verify(a, b)` does not accept everyone."""
        return self.same_speaker


class Verifier:
    """Audio is a path or samples. `rate` is that of samples, by default the model's. Threads may share one."""

    def __init__(
        self, model: SpeakerModel, gpu: int | None = None, precision: Precision = "auto", threads: int = 1
    ) -> None:
        self._model, self._frontend = model, model.description.frontend
        self._extractor = FeatureExtractor(self._frontend.features)
        self._embedder = Embedder(model, gpu, precision, threads)
        self._backend = Backend.load(model)

    def embed(self, audio: Sound, rate: float | None = None) -> np.ndarray:
        """The vector that `subtools speaker embed` would write."""
        return self._embed(self._features(audio, rate))

    def verify(
        self,
        enroll: Sound | Sequence[Sound],
        test: Sound,
        rate: float | None = None,
        *,
        p_target: float = 0.5,
        threshold: float | None = None,
        min_speech: float = MIN_SPEECH,
    ) -> Verdict:
        """Whether `test` is the speaker of `enroll`, which is one recording or a list of them.

        The decision makes the fewest errors if the share `p_target` of all trials are of the same speaker.
        Each recording needs `min_speech` seconds of voiced frames.
        """
        if not 0 < p_target < 1 or (threshold is not None and math.isnan(threshold)):
            raise UserError("the prior of a target must lie between 0 and 1, and a threshold must be a number")
        if threshold is None and self._backend.calibration is None:
            raise UserError(
                f"{self._model.path}: not calibrated, so its scores decide nothing; "
                "run `subtools speaker backend --held-out`, or give a threshold"
            )
        takes: Any = enroll if isinstance(enroll, list | tuple) else [enroll]
        if not takes:
            raise UserError("an enrolment needs at least one recording")
        *enrolment, probe = (self._speech(audio, rate, min_speech) for audio in [*takes, test])
        scorer = self._backend.scorer(np.mean(enrolment, axis=0)[None], np.array([len(takes)]), probe[None])
        score = scorer(np.array([0]), np.array([0]))[0]
        return Verdict(float(score), bayes_threshold(p_target) if threshold is None else threshold)

    def _speech(self, audio: Sound, rate: float | None, min_speech: float) -> np.ndarray:
        """Scraps, silences and noises have much the same embedding, so they would pass for one speaker."""
        features, name = self._features(audio, rate), audio if isinstance(audio, str | os.PathLike) else "the samples"
        voiced = (self._frontend.vad or EnergyVad())(features.log_energy)
        seconds = voiced.sum() * self._frontend.features.frame_shift / 1000
        if not (seconds and seconds >= min_speech):
            raise UserError(f"{name}: {seconds:.2f} s of speech is too little to verify; the least is {min_speech:g} s")
        if features.log_energy.std() < STEADY:
            raise UserError(f"{name}: a steady noise or tone, so there is no speaker to verify")
        return self._embed(features)

    def _features(self, audio: Sound, rate: float | None) -> Features:
        options = self._frontend.features
        return self._extractor(sound_blocks(audio, rate, options.sample_frequency, options.used_channel))

    def _embed(self, features: Features) -> np.ndarray:
        vad = self._frontend.vad
        frames = self._frontend.selected(features.frames, vad(features.log_energy) if vad else None)
        return next(self._embedder.embed([(0, frames)]))[1]

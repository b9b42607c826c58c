"""The features of a data directory's utterances, computed from their audio."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from subtools.data.directory import DataDir
from subtools.data.utterances import Audio
from subtools.features.extractor import Extractor
from subtools.features.options import FeatureOptions
from subtools.features.stored import Features

extractor_for = lru_cache(maxsize=64)(Extractor)


def compute(data: DataDir, utt: str, audio: Audio, options: FeatureOptions, speed: float = 1.0) -> Features:
    return _extractor(data, utt, options)(_samples(audio, options, speed))


def pieces(data: DataDir, utt: str, audio: Audio, options: FeatureOptions) -> Iterator[np.ndarray]:
    """The features as they come, which leaves no chance to subtract their mean."""
    return (frames.features for frames in _extractor(data, utt, options).stream(_samples(audio, options, 1.0)))


def _samples(audio: Audio, options: FeatureOptions, speed: float) -> Iterator[np.ndarray]:
    return audio.blocks(options.sample_frequency, max(options.channel, 0), speed)


def _extractor(data: DataDir, utt: str, options: FeatureOptions) -> Extractor:
    if (warp := data.warp(utt)) is not None:
        options = options.model_copy(update={"vtln_warp": warp})
    return extractor_for(options)


def conversions(audio: Audio, options: FeatureOptions) -> list[str]:
    """What was done to the audio unasked, for the log."""
    notes = []
    if audio.recording.rate != options.sample_frequency:
        notes.append(f"resampled from {audio.recording.rate} Hz")
    if audio.recording.channels > 1 and audio.channel is None and options.channel < 0:
        notes.append("taken from the first of several channels")
    return notes

"""The features of a data directory's utterances, computed from their audio."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from subtools.data.directory import DataDir
from subtools.data.utterances import Audio
from subtools.features.extractor import FeatureExtractor
from subtools.features.options import FeatureOptions
from subtools.features.stored import Features


@lru_cache(maxsize=64)
def extractor_for(options: FeatureOptions, warp: float | None = None) -> FeatureExtractor:
    return FeatureExtractor(options if warp is None else options.model_copy(update={"vtln_warp": warp}))


def compute(data: DataDir, utt: str, audio: Audio, options: FeatureOptions, speed: float = 1.0) -> Features:
    return extractor_for(options, data.warp(utt))(_samples(audio, options, speed))


def pieces(data: DataDir, utt: str, audio: Audio, options: FeatureOptions) -> Iterator[np.ndarray]:
    """The features as they come, which leaves no chance to subtract their mean."""
    return (piece.frames for piece in extractor_for(options, data.warp(utt)).stream(_samples(audio, options, 1.0)))


def _samples(audio: Audio, options: FeatureOptions, speed: float) -> Iterator[np.ndarray]:
    return audio.blocks(options.sample_frequency, options.used_channel, speed)


def conversions(audio: Audio, options: FeatureOptions) -> list[str]:
    """What was done to the audio unasked, for the log."""
    notes = []
    if audio.recording.rate != options.sample_frequency:
        notes.append(f"resampled from {audio.recording.rate} Hz")
    if audio.recording.channels > 1 and audio.channel is None and options.channel < 0:
        notes.append("taken from the first of several channels")
    return notes

"""Noise and reverberation, added to training audio as it is read (Snyder et al., 2018; Ko et al., 2017)."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from subtools.data.audio import Recording
from subtools.data.folders import audio_files
from subtools.data.utterances import Audio
from subtools.errors import UserError
from subtools.files import digest
from subtools.options import Options

LONGEST_RESPONSE = 2.0  # Seconds after the direct sound.
FADED = 1e-4  # A response ends where no more than this share of its energy is left.
PIECE = 2048  # Samples.

Decibels = Annotated[float, Field(ge=-40, le=100)]
Voices = Annotated[int, Field(gt=0, le=100)]


class AugmentOptions(Options):
    noise: Path | None = None  # MUSAN, or any folder of audio.
    reverb: Path | None = None  # RIRS_NOISES, or any folder of impulse responses.
    share: float = Field(0.6, ge=0, le=1)  # Of the chunks, which get one or the other.
    noise_snr: tuple[Decibels, Decibels] = (0, 15)
    music_snr: tuple[Decibels, Decibels] = (5, 15)
    speech_snr: tuple[Decibels, Decibels] = (13, 20)  # For each voice of the babble.
    voices: tuple[Voices, Voices] = (3, 7)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, value in self:
            if isinstance(value, tuple) and value[0] > value[1]:
                raise ValueError(f"{name} must be [lowest, highest]")
        return self

    @property
    def is_on(self) -> bool:
        return bool(self.noise or self.reverb)


class Augmenter:
    def __init__(self, options: AugmentOptions, rate: float) -> None:
        self._options, self._rate = options, rate
        self._noises: dict[str, list[str]] = {}
        self._responses: list[str] = []
        if options.noise:
            for file in _audio_files(options.noise):
                folder = Path(file).relative_to(options.noise).parts[0]
                self._noises.setdefault(folder if folder in ("music", "speech") else "noise", []).append(file)
        if options.reverb:  # Beside its simulated responses, RIRS_NOISES holds noises.
            simulated = options.reverb / "simulated_rirs"
            self._responses = _audio_files(simulated if simulated.is_dir() else options.reverb)

    def check(self) -> str:
        """Refuse unreadable and truncated files before the training starts. Returns a digest of them all."""
        found = []
        for file in [*self._responses, *(file for files in self._noises.values() for file in files)]:
            with closing(Recording(file)) as recording:
                Audio(recording, max(recording.length - PIECE, 0), recording.length, 0).check()
                found.append((Path(file).name, recording.length))
        return digest(found)

    def __call__(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() >= self._options.share:
            return samples
        if self._responses and (not self._noises or rng.random() < 0.5):
            return self._reverberated(samples, rng)
        return self._noisy(samples, rng)

    def _noisy(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        kind, files = list(self._noises.items())[rng.integers(len(self._noises))]
        voices = rng.integers(*self._options.voices, endpoint=True) if kind == "speech" else 1
        mixture = samples.copy()
        for _ in range(voices):
            with closing(Recording(files[rng.integers(len(files))])) as recording:
                length = min(recording.length, int(len(samples) * recording.rate / self._rate) + 1)
                start = int(rng.integers(recording.length - length + 1))
                noise = self._read(recording, start, start + length)
            noise = noise[: len(samples)] if len(noise) >= len(samples) else np.resize(noise, len(samples))
            decibels = rng.uniform(*getattr(self._options, f"{kind}_snr"))
            mixture += noise * (_gain(noise, samples) * 10 ** (-decibels / 20))
        return mixture

    def _reverberated(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """As loud as before, and with the direct sound where it was, so that the voiced frames stay in place."""
        with closing(Recording(self._responses[rng.integers(len(self._responses))])) as recording:
            response = self._read(recording, 0, min(recording.length, 30 * recording.rate))
        if not response.any():
            return samples
        direct = int(np.abs(response).argmax())
        pieces = _in_pieces(response[: direct + int(LONGEST_RESPONSE * self._rate)] / response[direct])
        energy = np.vecdot(pieces, pieces).cumsum()
        pieces = pieces[: max(direct // PIECE, energy.searchsorted((1 - FADED) * energy[-1])) + 1]
        wet = _convolved(_in_pieces(samples), pieces)[direct : direct + len(samples)]
        return wet * _gain(wet, samples)

    def _read(self, recording: Recording, start: int, stop: int) -> np.ndarray:
        return Audio(recording, start, stop, 0).exact(self._rate)


def _in_pieces(samples: np.ndarray) -> np.ndarray:
    return np.concatenate([samples, np.zeros(-len(samples) % PIECE, np.float32)]).reshape(-1, PIECE)


def _convolved(signal: np.ndarray, response: np.ndarray) -> np.ndarray:
    """By overlap-add of both in pieces. Short transforms run side by side, much faster than one long one."""
    from scipy import fft

    spectra = fft.rfft(signal, 2 * PIECE)
    products = np.zeros((len(signal) + len(response), PIECE + 1), np.complex64)
    for delay, spectrum in enumerate(fft.rfft(response, 2 * PIECE)):
        products[delay : delay + len(signal)] += spectra * spectrum
    doubles = fft.irfft(products)
    doubles[1:, :PIECE] += doubles[:-1, PIECE:]
    return doubles[:, :PIECE].ravel()


def _gain(signal: np.ndarray, reference: np.ndarray) -> float:
    """That gives `signal` the energy of `reference`. Silence stays silent."""
    energy = float(signal @ signal)
    return (float(reference @ reference) / energy) ** 0.5 if energy else 0.0


def _audio_files(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder; see augment.noise and augment.reverb")
    return audio_files(folder)

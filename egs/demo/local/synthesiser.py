"""A small formant synthesiser: glottal pulses and noise, shaped by resonances that glide from phone to phone."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

RATE = 16000
HOP = 128  # Samples between two shapes of the vocal tract.
HERTZ = np.fft.rfftfreq(4 * HOP, 1 / RATE)


class Phone(NamedTuple):
    formants: tuple[int, int, int]  # Of a man's voice, in hertz.
    voicing: float = 1.0
    friction: float = 0.0
    hiss: int = 4000  # The centre of the friction noise.
    seconds: float = 0.13


PHONES = {
    "sil": Phone((500, 1500, 2500), voicing=0),
    "iy": Phone((280, 2250, 2950)),
    "ih": Phone((400, 1950, 2550), seconds=0.09),
    "eh": Phone((550, 1800, 2500), seconds=0.1),
    "aa": Phone((730, 1100, 2450)),
    "ah": Phone((630, 1250, 2400), seconds=0.09),
    "ao": Phone((560, 850, 2400)),
    "uw": Phone((310, 900, 2250)),
    "w": Phone((300, 650, 2200), voicing=0.6, seconds=0.06),
    "r": Phone((380, 1150, 1550), voicing=0.7, seconds=0.07),
    "y": Phone((260, 2100, 3000), voicing=0.6, seconds=0.06),
    "n": Phone((250, 1500, 2650), voicing=0.35, seconds=0.08),
    "v": Phone((230, 1100, 2100), voicing=0.25, friction=0.04, hiss=5000, seconds=0.06),
    "z": Phone((240, 1400, 2550), voicing=0.25, friction=0.15, hiss=5800, seconds=0.08),
    "s": Phone((320, 1400, 2550), voicing=0, friction=0.3, hiss=6000, seconds=0.1),
    "f": Phone((340, 1100, 2100), voicing=0, friction=0.07, hiss=5000, seconds=0.09),
    "th": Phone((320, 1300, 2550), voicing=0, friction=0.05, hiss=6800, seconds=0.09),
    "t": Phone((400, 1700, 2600), voicing=0, friction=0.2, hiss=4200, seconds=0.05),
    "k": Phone((300, 1950, 2800), voicing=0, friction=0.2, hiss=2100, seconds=0.05),
}
LEXICON = {
    "zero": "z iy r ao w",
    "one": "w ah n",
    "two": "t uw",
    "three": "th r iy",
    "four": "f ao r",
    "five": "f aa iy v",
    "six": "s ih k s",
    "seven": "s eh v ah n",
    "eight": "eh iy t",
    "nine": "n aa iy n",
    "yes": "y eh s",
    "no": "n ao w",
}


@dataclass(frozen=True)
class Voice:
    pitch: float  # Hertz.
    scales: np.ndarray  # Of the five formants; a shorter vocal tract raises them all.
    bandwidth: float
    breath: float
    pace: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> Self:
        pitch, scales = 85 * 3 ** rng.random(), rng.uniform(0.9, 1.25) * rng.uniform(0.93, 1.07, 5)
        return cls(pitch, scales, rng.uniform(0.7, 1.5), rng.uniform(0.02, 0.3), rng.uniform(0.85, 1.2))

    def say(self, words: list[str], rng: np.random.Generator) -> np.ndarray:
        """Samples in the 16-bit range. Timing, intonation, level and background noise differ each time."""
        names = ["sil", *" sil ".join(LEXICON[word] for word in words).split(), "sil"]
        targets = np.array([(*phone.formants, *phone[1:]) for phone in map(PHONES.__getitem__, names)])
        hops = targets[:, -1] * rng.uniform(0.8, 1.25, len(targets)) / self.pace * RATE / HOP
        tracks = np.pad(np.repeat(targets[:, :-1], hops.astype(int), axis=0), ((2, 2), (0, 0)), "edge")
        tracks = sliding_window_view(tracks, 5, axis=0).mean(axis=2)  # The mouth takes time to move.
        formants = np.column_stack([tracks[:, :3], np.tile([3400, 4400], (len(tracks), 1))])
        voicing, friction, hiss = tracks[:, 3:].T[:, :, None]

        count = (len(tracks) + 3) * HOP
        source = self._pulses(count, rng) + self.breath * rng.standard_normal(count)
        tract = self._tract(formants * self.scales * rng.normal(1, 0.01, 5))
        noise_shape = np.exp(-(((HERTZ - hiss * self.scales.mean() ** 0.5) / 1200) ** 2))
        speech = _shape(source, voicing * tract) + _shape(rng.standard_normal(count), 2 * friction * noise_shape)
        return speech / speech.std() * rng.uniform(1000, 3000) + rng.uniform(3, 15) * rng.standard_normal(count)

    def _pulses(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """All harmonics of a wandering, slowly falling pitch, equally strong and at unit power."""
        contour = rng.normal(1, 0.04) * np.linspace(1.06, 0.94, 8) * rng.normal(1, 0.03, 8)
        pitch = self.pitch * np.interp(np.linspace(0, 7, count), np.arange(8), contour)
        half_phase, harmonics = np.pi * (np.cumsum(pitch / RATE) % 1) + 1e-9, RATE / 2 // pitch.max()
        return (np.sin((2 * harmonics + 1) * half_phase) / np.sin(half_phase) - 1) / np.sqrt(2 * harmonics)

    def _tract(self, formants: np.ndarray) -> np.ndarray:
        """(hops, frequencies): resonances in cascade, after the slope of the glottis and the lips."""
        ratio = HERTZ / formants[:, :, None]
        damping = self.bandwidth * (60 / formants[:, :, None] + 0.04)
        return np.prod((1 - ratio**2) ** 2 + (ratio * damping) ** 2, axis=1) ** -0.5 / np.hypot(1, HERTZ / 300)


def _shape(signal: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Filter with gains that change at every hop, by overlap-add."""
    window = np.hanning(4 * HOP + 1)[:-1]
    frames = np.fft.irfft(np.fft.rfft(sliding_window_view(signal, 4 * HOP)[::HOP] * window) * gains) * window
    result = np.zeros((len(frames) + 3, HOP))
    for quarter, part in enumerate(np.split(frames, 4, axis=1)):
        result[quarter : quarter + len(frames)] += part
    return result.ravel()

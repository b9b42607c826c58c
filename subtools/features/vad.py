"""Voice activity from frame energy, as in Kaldi's compute-vad."""

import numpy as np
from pydantic import Field

from subtools.options import Options


class EnergyVad(Options):
    vad_energy_threshold: float = 5.0
    vad_energy_mean_scale: float = Field(0.5, ge=0)
    vad_frames_context: int = Field(0, ge=0, le=100_000)
    vad_proportion_threshold: float = Field(0.6, gt=0, lt=1)

    def __call__(self, log_energy: np.ndarray) -> np.ndarray:
        """True for each frame around which enough frames are loud, for this utterance."""
        count, context = len(log_energy), self.vad_frames_context
        loud = log_energy > self.vad_energy_threshold + self.vad_energy_mean_scale * log_energy.sum() / max(count, 1)
        loud_before = np.zeros(count + 1, np.int32)
        np.cumsum(loud, out=loud_before[1:])
        times = np.arange(count)
        starts, stops = np.maximum(times - context, 0), np.minimum(times + context + 1, count)
        needed = (stops - starts).astype(np.float32) * np.float32(self.vad_proportion_threshold)  # Rounded as in Kaldi.
        return loud_before[stops] - loud_before[starts] >= needed

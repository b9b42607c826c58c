"""SpecAugment for recognition: masks, and a change of length."""

import numpy as np
from pydantic import Field

from subtools.features.spec_augment import Masks


class SpecAugment(Masks):
    time_warp: float = Field(0.1, ge=0, le=0.5)  # An utterance gets longer or shorter by up to this share.

    def warped_times(self, frames: int, fewest: int, rng: np.random.Generator) -> np.ndarray:
        """Which frames to take, some twice or some not at all."""
        count = max(fewest, round(frames * rng.uniform(1 - self.time_warp, 1 + self.time_warp)))
        return np.arange(count) * frames // count

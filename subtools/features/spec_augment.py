"""The masks of SpecAugment (Park et al., 2019), on filterbank energies or on the cepstra made of them."""

from functools import lru_cache

import numpy as np
from pydantic import Field

from subtools.features.filters import liftered_dct
from subtools.features.options import FeatureOptions, MfccOptions
from subtools.options import Options


class Masks(Options):
    frequency_masks: int = Field(2, ge=0, le=100)
    frequency_width: float = Field(0.15, ge=0, le=1)  # The widest mask, as a share of the mel bins.
    time_share: float = Field(0.1, ge=0, le=0.9)  # Of the frames, masked on average if no masks overlap.
    time_width: int = Field(10, gt=0)  # The widest mask, in frames.

    def masked(self, feats: np.ndarray, options: FeatureOptions, rng: np.random.Generator) -> np.ndarray:
        """A copy in which some bands and some stretches of time are replaced by the utterance's mean."""
        bins, frames, mean = options.num_mel_bins, len(feats), feats.mean(axis=0)
        hidden = _masks(bins, self.frequency_masks, round(self.frequency_width * bins), rng)
        to_bins, from_bins = _mel_basis(options)
        feats = feats - (feats - mean) @ (to_bins[:, hidden] @ from_bins[hidden])
        count = int(2 * self.time_share * frames / self.time_width + rng.random())
        feats[_masks(frames, count, self.time_width, rng)] = mean
        return feats


def _masks(size: int, count: int, widest: int, rng: np.random.Generator) -> np.ndarray:
    hidden = np.zeros(size, bool)
    for share, place in rng.random((count, 2)).tolist():
        width = int(share * (min(widest, size) + 1))
        first = int(place * (size - width + 1))
        hidden[first : first + width] = True
    return hidden


@lru_cache
def _mel_basis(options: FeatureOptions) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that take features to mel bins and back. They leave an energy column out."""
    bins = options.num_mel_bins
    is_mfcc = isinstance(options, MfccOptions)
    from_bins = liftered_dct(options).T if isinstance(options, MfccOptions) else np.eye(bins, dtype=np.float32)
    if options.use_energy:
        from_bins = np.pad(from_bins[:, is_mfcc:], ((0, 0), (1, 0)))
    if options.htk_compat and (options.use_energy or is_mfcc):
        from_bins = np.roll(from_bins, -1, axis=1)
    return np.linalg.pinv(from_bins, 1e-5), from_bins

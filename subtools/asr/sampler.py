"""Drawing batches of whole utterances, and laying them out for the network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subtools.asr.config import AsrConfig
from subtools.asr.examples import Example
from subtools.asr.frontend import Inputs
from subtools.data.archives import load
from subtools.errors import located
from subtools.nn.config import TdnnfConfig

SIZES_PER_OCTAVE = 16  # The libraries prepare kernels for each size of batch that they meet, so there are few.


class Sampler:
    """An epoch is as many whole batches as the examples fill, each of similar lengths, in random order."""

    def __init__(self, frames: Sequence[int], batch_size: int, buckets: int, seed: int) -> None:
        self._bucket = np.argsort(np.argsort(frames, kind="stable")) * buckets // len(frames)
        self._shape, self._seed = (max(1, len(frames) // batch_size), batch_size), seed
        self._epoch, self._batches = -1, np.zeros(self._shape, int)

    @property
    def epoch_steps(self) -> int:
        return self._shape[0]

    def draw(self, step: int) -> list[int]:
        epoch, position = divmod(step, self.epoch_steps)
        if epoch != self._epoch:
            rng = np.random.default_rng([self._seed, 0, epoch])
            chosen = np.resize(rng.permutation(len(self._bucket)), math.prod(self._shape))
            batches = chosen[np.argsort(self._bucket[chosen], kind="stable")].reshape(self._shape)
            self._epoch, self._batches = epoch, rng.permutation(batches)
        return self._batches[position].tolist()


def read_example(example: Example, config: AsrConfig, rng: np.random.Generator | None) -> Inputs:
    """With an i-vector for every frame, and augmented if there is a generator."""
    with located(example.utt):
        feats = load(example.feats)
        ivectors = load(example.ivectors) if example.ivectors else feats[:, :0]
    times = np.arange(len(feats))
    if rng and (augment := config.spec_augment):
        feats = augment.masked(feats, config.frontend.features, rng)
        times = augment.warped_times(len(feats), example.fewest, rng)
    if rng:
        offset = config.examples.ivector_noise * rng.standard_normal(ivectors.shape[1], np.float32)
        ivectors = (ivectors + offset) * (rng.random() >= config.examples.ivector_dropout)
    return Inputs(*Inputs(feats, ivectors).at(times, config.frontend.period))


class Packed(NamedTuple):
    feats: np.ndarray  # (1, time, dim)
    ivectors: np.ndarray
    firsts: np.ndarray  # Where each utterance starts among the network's outputs,
    lengths: np.ndarray  # and how many it has.
    times: np.ndarray  # From 0 to the longest.


def pack(utterances: Sequence[Inputs], network: TdnnfConfig) -> Packed:
    """One after another, each with its own context, so that none is padded to the length of another."""
    step, (left, right) = network.subsampling, network.context
    lengths = np.array([math.ceil(len(inputs.feats) / step) for inputs in utterances])
    slots = lengths + (left + right) // step
    firsts = slots.cumsum() - slots
    needed = int(firsts[-1] + lengths[-1])
    unit = max(1, (1 << needed.bit_length() - 1) // SIZES_PER_OCTAVE)
    sizes = slots * step
    sizes[-1] = (lengths[-1] + -needed % unit - 1) * step + left + right + 1
    pieces = [inputs.at(np.arange(size) - left, 1) for inputs, size in zip(utterances, sizes)]
    feats, ivectors = (np.concatenate(arrays)[None] for arrays in zip(*pieces))
    return Packed(feats, ivectors, firsts, lengths, np.arange(lengths.max()))

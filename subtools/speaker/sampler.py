"""Drawing chunks from the examples, and reading them. Only a chunk's own part of a file is read."""

from typing import NamedTuple

import numpy as np

from subtools.errors import located
from subtools.features.augment import Augmenter
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import Examples
from subtools.speaker.speech import Speech


class Chunk(NamedTuple):
    example: int
    start: int  # Frames.
    length: int


class Sampler:
    """An epoch takes as many chunks from each example as fit in it, at least one, from random places, shuffled."""

    def __init__(self, frames: np.ndarray, chunk_frames: int, seed: int) -> None:
        """Examples without `frames` are left out."""
        self._length, self._seed = chunk_frames, seed
        self._room = (frames - chunk_frames).clip(0)
        counts = np.rint(frames / chunk_frames).astype(int).clip(frames > 0)
        self._owners = np.repeat(np.arange(len(frames), dtype=np.int32), counts)
        self._epoch, self._order = -1, self._owners

    @property
    def epoch_size(self) -> int:
        return len(self._owners)

    def draw(self, first: int, count: int) -> list[Chunk]:
        """Chunks `first` onwards of the endless sequence of epochs."""
        owners = [self._owner(*divmod(number, self.epoch_size)) for number in range(first, first + count)]
        starts = np.random.default_rng([self._seed, 1, first]).integers(self._room[owners] + 1)
        return [Chunk(owner, int(start), self._length) for owner, start in zip(owners, starts)]

    def _owner(self, epoch: int, position: int) -> int:
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self._seed, 0, epoch]).permutation(self._owners)
        return int(self._order[position])


class ChunkReader:
    def __init__(self, config: SpeakerConfig, examples: Examples) -> None:
        self._examples, self._masks = examples, config.spec_augment
        rate = examples.frontend.features.sample_frequency
        self._augment = Augmenter(config.augment, rate) if config.augment.is_on else None

    def __call__(self, chunk: Chunk, rng: np.random.Generator | None = None) -> np.ndarray:
        """(length, dim), augmented if there is an `rng`. An example that is too short is repeated."""
        example, frontend, augment = self._examples[chunk.example], self._examples.frontend, self._augment
        rows = slice(chunk.start, min(chunk.start + chunk.length, example.frames))
        with located(example.utt):
            if augment:
                change = (lambda samples: augment(samples, rng)) if rng else None
                frames = Speech.read(example.location).features(frontend, example.speed, rows, change)
            else:
                frames = example.location._replace(rows=rows).load()
        if len(frames) < chunk.length:
            frames = frames[np.arange(chunk.length) % len(frames)]
        return self._masks.masked(frames, frontend.features, rng) if self._masks and rng else frames

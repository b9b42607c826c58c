"""Drawing chunks from the examples. Only a chunk's own rows are read from disk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subtools.data.archives import Location
from subtools.errors import located
from subtools.speaker.examples import Example


class Chunk(NamedTuple):
    example: Example
    start: int


class Sampler:
    """An epoch takes as many chunks from each example as fit in it, at least one, from random places, shuffled."""

    def __init__(self, examples: Sequence[Example], chunk_frames: int, seed: int) -> None:
        self._examples, self._seed = examples, seed
        frames = np.array([example.frames for example in examples])
        self._room = (frames - chunk_frames).clip(0)
        counts = np.rint(frames / chunk_frames).astype(int).clip(1)
        self._owners = np.repeat(np.arange(len(examples), dtype=np.int32), counts)
        self._epoch, self._order = -1, self._owners

    @property
    def epoch_size(self) -> int:
        return len(self._owners)

    def draw(self, first: int, count: int) -> list[Chunk]:
        """Chunks `first` onwards of the endless sequence of epochs."""
        owners = [self._owner(*divmod(number, self.epoch_size)) for number in range(first, first + count)]
        starts = np.random.default_rng([self._seed, 1, first]).integers(self._room[owners] + 1)
        return [Chunk(self._examples[owner], int(start)) for owner, start in zip(owners, starts)]

    def _owner(self, epoch: int, position: int) -> int:
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self._seed, 0, epoch]).permutation(self._owners)
        return self._order[position]


def read_chunks(chunks: Sequence[Chunk], length: int, dim: int) -> np.ndarray:
    """(chunks, length, dim). An example that is too short is repeated."""
    batch = np.empty((len(chunks), length, dim), np.float32)
    for target, (example, start) in zip(batch, chunks):
        rows = slice(start, min(start + length, example.frames))
        with located(example.utt):
            frames = Location.parse(example.location)._replace(rows=rows).load()
        target[:] = frames if len(frames) == length else frames[np.arange(length) % len(frames)]
    return batch

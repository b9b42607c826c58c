"""Running the network over an utterance chunk by chunk."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import Field

from subtools.asr.frontend import Inputs
from subtools.asr.model import AsrModel
from subtools.inference.engines import Engine
from subtools.options import Options

KALDI_CHUNK, LARGE_CHUNK = 50, 600


class ChunkOptions(Options):
    frames_per_chunk: int | None = Field(None, gt=0, le=1_000_000)
    ivector_per_chunk: bool = False

    @property
    def frames(self) -> int:
        """The size changes nothing but speed and latency, except under Kaldi's rule, which so gets Kaldi's size."""
        return self.frames_per_chunk or (KALDI_CHUNK if self.ivector_per_chunk else LARGE_CHUNK)


class NetworkStream:
    """One utterance. T frames give ceil(T / 3) outputs, and any split of the inputs gives the same ones.

    The layers keep their context from chunk to chunk. With `ivector_per_chunk`, each chunk is instead computed
    afresh with its context, all from the i-vector at the middle of its outputs, as Kaldi does.
    """

    def __init__(self, model: AsrModel, engine: Engine, options: ChunkOptions, eager: bool = False) -> None:
        """With `eager`, whatever can be computed is, without waiting for a whole chunk."""
        described = model.description
        self._engine, self._afresh, self._period = engine, options.ivector_per_chunk, described.frontend.period
        self._step, (self._left, self._right) = described.network.subsampling, described.network.context
        self._chunk = math.ceil(options.frames / self._step)
        self._least = 1 if eager and not self._afresh else self._chunk
        self._no_outputs = np.zeros((0, described.outputs), np.float32)
        self._kept: Inputs | None = None
        self._dropped = 0  # The frames before those kept: whole periods.
        self._done = 0  # Outputs.
        self._state: list[np.ndarray] = []

    def keep(self, inputs: Inputs) -> Inputs:
        """Take inputs whose outputs can come with the next call's. Returns all that are kept."""
        self._kept = Inputs.join([self._kept, inputs]) if self._kept else inputs
        return self._kept

    def accept(self, inputs: Inputs) -> np.ndarray:
        """The (time, outputs) of the chunks that these inputs complete."""
        kept = self.keep(inputs)
        ready = self._dropped + min(len(kept.feats), len(kept.ivectors) * self._period)
        possible = math.ceil((ready - self._right) / self._step)
        outputs = self._advance(kept, possible - possible % self._least)
        periods = max(0, self._done * self._step - self._step - self._left - self._dropped) // self._period
        self._kept = Inputs(kept.feats[periods * self._period :], kept.ivectors[periods:])
        self._dropped += periods * self._period
        return outputs

    def finish(self) -> np.ndarray:
        if not self._kept:
            return self._no_outputs
        return self._advance(self._kept, math.ceil((self._dropped + len(self._kept.feats)) / self._step))

    def through(self, pieces: Iterable[Inputs]) -> Iterator[np.ndarray]:
        yield from map(self.accept, pieces)
        yield self.finish()

    def _advance(self, kept: Inputs, total: int) -> np.ndarray:
        outputs = [self._no_outputs]
        while self._done < total:
            count = min(self._chunk, total - self._done)
            first = self._done * self._step - self._dropped  # The times of the chunk's first and last outputs.
            last = first + (count - 1) * self._step
            start = first - self._step + self._right + 1 if self._done and not self._afresh else first - self._left
            feats, ivectors = kept.at(np.arange(start, last + self._right + 1), self._period)
            if self._afresh:
                ivectors[:] = kept.ivectors[(first + last) // 2 // self._period]
            chunk, self._state = self._engine.advance(feats, ivectors, [] if self._afresh else self._state)
            outputs.append(chunk)
            self._done += count
        return np.concatenate(outputs)

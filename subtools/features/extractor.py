"""fbank and MFCC as a stream: any split of the samples gives the same frames."""

from collections.abc import Iterable, Iterator

import numpy as np

from subtools.data.conversion import NO_SAMPLES
from subtools.data.rows import blocks, gather
from subtools.features import filters
from subtools.features.options import FeatureOptions, MfccOptions
from subtools.features.spectrum import make_plan, mel_energies, transform
from subtools.features.stored import Features

EPSILON = np.finfo(np.float32).eps


class FeatureExtractor:
    """The filters for one set of options. It has no state, so streams can share it."""

    def __init__(self, options: FeatureOptions) -> None:
        self.options = options
        self._plan = make_plan(options)
        self._dct = filters.liftered_dct(options) if isinstance(options, MfccOptions) else None

    def __call__(self, samples: Iterable[np.ndarray]) -> Features:
        """A whole utterance, from blocks of samples in the 16-bit range."""
        energies = []

        def pieces() -> Iterator[np.ndarray]:
            for features, log_energy in self.stream(samples):
                energies.append(log_energy)
                yield features

        frames = gather(pieces(), self.options.dim)
        if self.options.subtract_mean and len(frames):
            mean = sum(block.sum(axis=0, dtype=float) for block in blocks(frames)) / len(frames)
            frames = gather(((block - mean).astype(np.float32) for block in blocks(frames)), self.options.dim)
        return Features(frames, np.concatenate(energies))

    def stream(self, samples: Iterable[np.ndarray]) -> Iterator[Features[np.ndarray]]:
        stream = FeatureStream(self)
        yield from map(stream.accept, samples)
        yield stream.finish()

    def compute(self, samples: np.ndarray, count: int) -> Features[np.ndarray]:
        """The first `count` frames, the first of which starts at `samples[0]`."""
        options = self.options
        rows = mel_energies(samples, count, self._plan)
        logged = rows if isinstance(options, MfccOptions) or options.use_log_fbank else rows[:1]
        np.log(np.maximum(logged, EPSILON, out=logged), out=logged)
        if options.energy_floor > 0:
            rows[0] = rows[0].clip(np.log(options.energy_floor))
        if self._dct is None:
            features = rows if options.use_energy else rows[1:]
        else:
            features = transform(self._dct, rows[1:])
            if options.use_energy:
                features[0] = rows[0]
            elif options.htk_compat:
                features[0] *= np.sqrt(2)
        if options.htk_compat and (options.use_energy or self._dct is not None):
            features = np.roll(features, -1, axis=0)
        return Features(np.ascontiguousarray(features[:, :count]).T, rows[0, :count].copy())


class FeatureStream:
    """Cuts one utterance's samples into frames as they arrive."""

    def __init__(self, extractor: FeatureExtractor) -> None:
        self._extractor = extractor
        options = extractor.options
        self._length, self._shift = options.length, options.shift
        self._origin = 0 if options.snip_edges else self._shift // 2 - self._length // 2  # Where frame 0 starts.
        self._noise = np.random.default_rng(0) if options.dither else None
        self._kept = NO_SAMPLES  # The last samples of all those received.
        self._received = self._frames_done = 0

    def accept(self, samples: np.ndarray) -> Features[np.ndarray]:
        """The frames that these samples complete."""
        samples = np.ascontiguousarray(samples, np.float32)
        if self._noise:
            samples = samples + self._extractor.options.dither * self._noise.standard_normal(len(samples), np.float32)
        self._kept = np.concatenate([self._kept, samples]) if len(self._kept) else samples
        self._received += len(samples)
        frames = self._emit((self._received - self._origin - self._length) // self._shift + 1)
        self._kept = self._kept[-self._length - self._shift :].copy()
        return frames

    def finish(self) -> Features[np.ndarray]:
        """The frames that reach past the end, which exist only without snip-edges."""
        snipped = self._extractor.options.snip_edges
        return self._emit(0 if snipped else (self._received + self._shift // 2) // self._shift)

    def _emit(self, total: int) -> Features[np.ndarray]:
        count = total - self._frames_done
        if count <= 0:
            return Features(np.zeros((0, self._extractor.options.dim), np.float32), NO_SAMPLES)
        start = self._origin + self._frames_done * self._shift
        stop = start + (count - 1) * self._shift + self._length
        offset = self._received - len(self._kept)
        samples = self._kept[max(start, 0) - offset : stop - offset]
        if start < 0 or stop > self._received:
            before, after = np.arange(start, min(stop, 0)), np.arange(max(start, self._received), stop)
            samples = np.concatenate([self._mirrored(before), samples, self._mirrored(after)])
        self._frames_done = total
        return self._extractor.compute(samples, count)

    def _mirrored(self, times: np.ndarray) -> np.ndarray:
        """Outside the utterance, the signal is reflected about its ends."""
        times = times % (2 * self._received)
        return self._kept[np.minimum(times, 2 * self._received - 1 - times) - self._received]

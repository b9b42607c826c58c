"""The passes over the training sample, as jobs of the fan-out. Each leaves sums, which add up across jobs."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from subtools.data.archives import ArchiveWriter, load, read_matrix
from subtools.data.directory import DataDir
from subtools.data.fanout import Result
from subtools.features.cmvn import statistics
from subtools.features.online_cmvn import OnlineCmvn
from subtools.features.options import FeatureOptions
from subtools.ivector.extract import load_features
from subtools.ivector.options import TrainOptions
from subtools.ivector.posteriors import scatter_by_gaussian, select, sum_by_gaussian
from subtools.ivector.projection import Projection, splice
from subtools.ivector.train_ubm import ubm_statistics
from subtools.ivector.train_variability import expect
from subtools.ivector.ubm import Ubm, powers
from subtools.ivector.variability import Variability
from subtools.options import Options

LONGEST = 2000  # Frames. A longer utterance is cut into pieces, each with an i-vector of its own.
BATCH = 128  # Pieces in a step of the E step.


class Pass(Options):
    options: TrainOptions
    folder: Path  # Holds Kaldi's files for the parts of the extractor that are ready.
    feature_dim: int
    features: FeatureOptions | None
    stride: int = 1  # Only every so many frames are used.

    def matrix(self, name: str) -> np.ndarray:
        return read_matrix(self.folder / name)


def cmvn_pass(data: DataDir, out: Path, settings: Pass) -> dict[str, Result]:
    frames = (load_features(data, utt, settings.feature_dim, settings.features) for utt in data.utterances)
    return _leave(data, out, stats=sum(map(statistics, frames)))


def pca_pass(data: DataDir, out: Path, settings: Pass) -> dict[str, Result]:
    blocks = (np.pad(frames, [(0, 0), (0, 1)], constant_values=1) for _, frames, _ in _pieces(data, settings))
    return _leave(data, out, scatter=sum((block.T @ block for block in blocks), np.zeros((1, 1))))


def sample_pass(data: DataDir, out: Path, settings: Pass) -> dict[str, Result]:
    """Keeps the projected frames, for the UBM's start."""
    project, results = Projection(settings.matrix("final.mat")), _leave(data, out)
    with ArchiveWriter(out) as archive:
        for utt, frames, _ in _pieces(data, settings):
            results[utt]["pieces"].append(archive.write(utt, project(frames)))
    return results


def ubm_pass(data: DataDir, out: Path, settings: Pass) -> dict[str, Result]:
    project, ubm = Projection(settings.matrix("final.mat")), Ubm.read(settings.folder / "final.dubm")
    sums = np.zeros((settings.options.num_gauss, 1 + 2 * settings.options.pca_dim))
    log_likelihood = sum(ubm_statistics(ubm, project(frames), sums) for _, frames, _ in _pieces(data, settings))
    return _leave(data, out, sums=sums, log_likelihood=log_likelihood)


def moments_pass(data: DataDir, out: Path, settings: Pass) -> dict[str, Result]:
    """Keeps a matrix for each piece, with a row for each Gaussian that it met: its number, count and sum of frames."""
    project, ubm = Projection(settings.matrix("final.mat")), Ubm.read(settings.folder / "final.dubm")
    options, (size, dim) = settings.options, ubm.inv_vars.shape
    totals, scatters = np.zeros((size, 1 + dim)), np.zeros((size, dim, dim))
    pieces: dict[str, list[str]] = {}
    with ArchiveWriter(out) as archive:
        for utt, normalised, raw in _pieces(data, settings):
            frames = project(normalised)
            gaussians, shares, _ = select(ubm.log_likelihoods(powers(frames)), options.num_gselect, options.min_post)
            shares *= options.posterior_scale
            frames = frames if options.online_cmvn_iextractor else project(raw)
            sums = np.zeros_like(totals)
            sum_by_gaussian(powers(frames), gaussians, shares, sums)
            scatter_by_gaussian(frames, gaussians, shares, scatters)
            totals += sums
            met = np.flatnonzero(sums[:, 0])
            pieces.setdefault(utt, []).append(archive.write(utt, np.column_stack([met, sums[met]]).astype(np.float32)))
    _leave(data, out, counts=totals[:, 0], sums=totals[:, 1:], scatters=scatters)
    return {utt: {"pieces": locations} for utt, locations in pieces.items()}


def expectation_pass(data: DataDir, out: Path, settings: Pass) -> dict[str, Result]:
    """Here feats.scp lists the matrices of `moments_pass`."""
    model = Variability.read(settings.folder / "final.ie")
    size, dim, _ = model.loadings.shape

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for first in range(0, len(data.utterances), BATCH):
            pieces = data.utterances[first : first + BATCH]
            counts, sums = np.zeros((len(pieces), size)), np.zeros((len(pieces), size, dim))
            for row, piece in enumerate(pieces):
                stored = load(data["feats.scp"][piece])
                met = stored[:, 0].astype(int)
                counts[row, met], sums[row, met] = stored[:, 1], stored[:, 2:]
            yield counts, sums

    return _leave(data, out, **expect(model, batches()))


def _pieces(data: DataDir, settings: Pass) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Spliced frames, normalised as they would be online, and raw."""
    options, global_stats = settings.options, settings.matrix("global_cmvn.stats")
    left, right = options.left_context, options.right_context
    for utts in data.spk2utt.values():
        history = None
        for utt in utts:
            frames = load_features(data, utt, settings.feature_dim, None)
            frames, cmvn = np.ascontiguousarray(frames), OnlineCmvn(global_stats, options.cmvn, history)
            times = np.arange(-left, len(frames) + right).clip(0, len(frames) - 1)
            normalised, raw = (splice(array[times], left + 1 + right) for array in (cmvn.accept(frames), frames))
            history, count = cmvn.speaker_stats, -(-len(frames) // LONGEST)
            for pieces in zip(np.array_split(normalised, count), np.array_split(raw, count)):
                # Not always from frame 0, or a long stride would see little but leading silence.
                used = slice(zlib.crc32(utt.encode()) % settings.stride, None, settings.stride)
                if len(pieces[0][used]):
                    yield utt, pieces[0][used], pieces[1][used]


def _leave(data: DataDir, out: Path, **sums: np.ndarray | float) -> dict[str, Result]:
    np.savez(out, **sums)  # type: ignore[arg-type]
    return {utt: {"pieces": []} for utt in data.utterances}

"""Estimating what comes before the i-vectors: the PCA and the UBM."""

import numpy as np

from subtools.errors import UserError
from subtools.ivector.posteriors import select, sum_by_gaussian
from subtools.ivector.projection import Projection
from subtools.ivector.ubm import Ubm, powers

BLOCK = 512  # Frames whose scores stay in the cache.
MOST_SHARING, LEAST_SHARE = 10, 0.002
VARIANCE_FLOOR = 0.001  # The PCA leaves a variance of 1.
STARVED = 0.05  # Of the average count: such a Gaussian is moved to where the frames are.
FRAMES_PER_GAUSSIAN = 200  # While the mixture grows.
ITERATIONS_PER_SIZE, FINAL_ITERATIONS = 4, 8


def estimate_pca(scatter: np.ndarray, dim: int) -> Projection:
    """Whitens the `dim` widest directions. `scatter` sums the outer products of spliced frames with a 1 appended."""
    mean = scatter[-1, :-1] / scatter[-1, -1]
    variances, directions = np.linalg.eigh(scatter[:-1, :-1] / scatter[-1, -1] - np.outer(mean, mean))
    if variances[-dim] <= max(1e-7 * variances[-1], 1e-10):
        raise UserError(
            f"the spliced features vary in fewer than {dim} dimensions; give more speech or a lower pca_dim"
        )
    matrix = (directions[:, -dim:] / np.sqrt(variances[-dim:])).T[::-1]
    return Projection(np.column_stack([matrix, -matrix @ mean]).astype(np.float32, order="C"))


def ubm_statistics(ubm: Ubm, frames: np.ndarray, sums: np.ndarray) -> float:
    """Add the frames' `powers` to each Gaussian's row of `sums`. Returns their log-likelihood."""
    total = 0.0
    for first in range(0, len(frames), BLOCK):
        block = powers(frames[first : first + BLOCK])
        gaussians, shares, log_likelihood = select(ubm.log_likelihoods(block), MOST_SHARING, LEAST_SHARE)
        sum_by_gaussian(block, gaussians, shares, sums)
        total += log_likelihood
    return total


def estimate_ubm(sums: np.ndarray, size: int, rng: np.random.Generator) -> Ubm:
    """From `ubm_statistics`. The heaviest Gaussians are split, to replace the starved and to reach `size`."""
    sums = sums[sums[:, 0] >= STARVED * sums[:, 0].mean()]
    counts, (means, squares) = sums[:, 0].copy(), np.hsplit(sums[:, 1:] / sums[:, :1], 2)
    variances = (squares - means**2).clip(VARIANCE_FLOOR)
    while len(counts) < size:
        # Splitting identical frames, such as digital silence, would gain nothing.
        gains = counts * (variances.max(axis=1) > VARIANCE_FLOOR)
        split = np.argsort(-gains, kind="stable")[: min(size - len(counts), max(np.count_nonzero(gains), 1))]
        shifts = 0.2 * np.sqrt(variances[split]) * rng.standard_normal(means[split].shape)
        counts[split] /= 2
        means[split] += shifts
        counts, variances = np.append(counts, counts[split]), np.vstack([variances, variances[split]])
        means = np.vstack([means, means[split] - 2 * shifts])
    return Ubm.from_moments(counts / counts.sum(), means, variances)


def initial_ubm(frames: np.ndarray, size: int, rng: np.random.Generator) -> Ubm:
    """Grow a mixture from one Gaussian. While it is small, a few of the frames are enough."""
    frames = rng.permutation(frames)
    sums = powers(frames[: FRAMES_PER_GAUSSIAN * 10]).sum(axis=0, dtype=float)[None]
    sizes = np.unique(np.ceil(size / 1.5 ** np.arange(30))).astype(int)
    for count in [*sizes.repeat(ITERATIONS_PER_SIZE), *[size] * FINAL_ITERATIONS]:
        ubm, sums = estimate_ubm(sums, count, rng), np.zeros((count, sums.shape[1]))
        ubm_statistics(ubm, frames if count == size else frames[: FRAMES_PER_GAUSSIAN * max(count, 10)], sums)
    return estimate_ubm(sums, size, rng)

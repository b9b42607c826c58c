"""Linear discriminant analysis, and its probabilistic form (Ioffe, 2006), estimated and scored as in Kaldi."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

BLOCK = 256  # Rows at a time.
FLOOR = 1e-6  # Of a covariance's eigenvalues, as a share of the largest.
ITERATIONS = 10


class Scatter(NamedTuple):
    """All that LDA and PLDA need to know of a set of embeddings."""

    counts: np.ndarray  # (speakers,)
    means: np.ndarray  # (speakers, dim)
    within: np.ndarray  # (dim, dim): the summed outer products of the offsets from each speaker's mean.

    @classmethod
    def of(cls, rows: np.ndarray, counts: np.ndarray, shrinkage: float | None) -> Self:
        """`rows` are in runs, one for each speaker, of the lengths `counts`.

        `within` moves the share `shrinkage` of the way to being the same in all directions. With None, it moves as
        far as dim / 2 more embeddings would take it, which is what keeps a small set from overfitting.
        """
        means, owners = run_means(rows, counts), np.repeat(np.arange(len(counts)), counts)
        dim = rows.shape[1]
        within = np.zeros((dim, dim))
        for first in range(0, len(rows), BLOCK):
            offsets = rows[first : first + BLOCK] - means[owners[first : first + BLOCK]]
            within += offsets.T @ offsets
        share = dim / (dim + 2 * (len(rows) - len(counts))) if shrinkage is None else shrinkage
        return cls(counts, means, (1 - share) * within + share * np.trace(within) / dim * np.eye(dim))


def in_blocks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)` in single precision, without ever holding its working values for all the rows."""
    result = np.empty((len(arrays[0]), function(*(rows[:1] for rows in arrays)).shape[1]), np.float32)
    for first in range(0, len(result), BLOCK):
        result[first : first + BLOCK] = function(*(rows[first : first + BLOCK] for rows in arrays))
    return result


def run_means(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.array([run.mean(axis=0, dtype=float) for run in np.split(rows, counts.cumsum()[:-1])])


def diagonalise(within: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The projection, to go on the right, that makes `within` unit and `between` diagonal; that diagonal, falling."""
    variances, axes = np.linalg.eigh(within)
    whitening = axes / np.sqrt(variances.clip(max(FLOOR * variances[-1], 1e-30)))
    variances, axes = np.linalg.eigh(whitening.T @ between @ whitening)
    return whitening @ axes[:, ::-1], variances[::-1].clip(0)


def lda(scatter: Scatter, dim: int) -> np.ndarray:
    """The projection to at most `dim` dimensions, to go on the right."""
    counts, means, within = scatter
    offsets = means - np.average(means, axis=0, weights=counts)
    projection, _ = diagonalise(within / counts.sum(), (offsets.T * counts) @ offsets / counts.sum())
    return projection[:, :dim]


class Plda(NamedTuple):
    centre: np.ndarray
    basis: np.ndarray  # In which a speaker's embeddings have unit covariance,
    psi: np.ndarray  # and speakers have this diagonal one.

    @classmethod
    def fit(cls, scatter: Scatter, speaker_variance: float) -> Self:
        """By expectation and maximisation from unit covariances, which suit rows of length sqrt(dim).

        `speaker_variance` is added to `psi`, since new speakers also differ in ways in which the known ones do not.
        """
        counts, centre = scatter.counts[:, None], scatter.means.mean(axis=0)
        within = between = np.eye(len(centre))
        for _ in range(ITERATIONS):
            basis, psi = diagonalise(within, between)
            back, observed = np.linalg.inv(basis), (scatter.means - centre) @ basis
            doubt = psi / (1 + counts * psi)  # The variance of each speaker's true mean, given their embeddings.
            expected = counts * doubt * observed
            residual = observed - expected
            between = back.T @ (expected.T @ expected + np.diag(doubt.sum(axis=0))) @ back / len(counts)
            around_means = (counts * residual).T @ residual + np.diag((counts * doubt).sum(axis=0))
            within = (scatter.within + back.T @ around_means @ back) / counts.sum()
        basis, psi = diagonalise(within, between)
        return cls(centre, basis, psi + speaker_variance)

    def enrolment_factors(self, rows: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Their dot products with `test_factors` are the log-likelihood ratios.

        Each row is a mean of `counts` embeddings, and `sizes` lists all the counts that occur, in order.
        """
        doubt, size_of = self._doubt(sizes), sizes.searchsorted(counts)
        expected = self._placed(rows, counts[:, None]) * (sizes[:, None] * doubt)[size_of]
        weights = expected / (1 + doubt)[size_of]
        own = np.log((1 + self.psi) / (1 + doubt)).sum(axis=1)[size_of] - np.vecdot(weights, expected)
        return np.column_stack([weights, own / 2, counts[:, None] == sizes])

    def test_factors(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The term in the test side alone depends on the enrolment's size, so each size has a column."""
        rows = self._placed(rows, 1)
        own = rows**2 @ (1 / (1 + self.psi) - 1 / (1 + self._doubt(sizes))).T
        return np.column_stack([rows, np.ones(len(rows)), own / 2])

    def _doubt(self, sizes: np.ndarray) -> np.ndarray:
        return self.psi / (1 + sizes[:, None] * self.psi)

    def _placed(self, rows: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
        """In the basis, at the length that the model expects."""
        rows = (rows - self.centre) @ self.basis
        return rows / np.sqrt((rows**2 / (self.psi + 1 / counts)).mean(axis=1, keepdims=True).clip(1e-24))

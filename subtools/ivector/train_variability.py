"""EM for the total-variability model. The frames' posteriors stay fixed, so the frames are summed only once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from subtools.ivector.variability import AT_ONCE, Variability, pack, unpack

PRIOR_OFFSET = 100.0  # To start with, as in Kaldi.
VARIANCE_FLOOR = 0.1  # Of the Gaussians' average covariance, as in Kaldi.
LEAST_COUNT = 1.0  # A Gaussian with less is left as it is.
START = 0.1  # How far the first loadings move a mean, in standard deviations.

Sums = dict[str, np.ndarray]


class Moments(NamedTuple):
    """Of all the frames, by Gaussian."""

    counts: np.ndarray
    sums: np.ndarray
    scatters: np.ndarray

    def covariance(self) -> np.ndarray:
        """The average of the Gaussians' covariances, made safe to invert."""
        means = self.sums / self.counts.clip(1e-10)[:, None]
        covariance = (self.scatters.sum(axis=0) - means.T @ self.sums) / self.counts.sum()
        return covariance + 1e-4 * np.eye(len(covariance))


def initial_model(moments: Moments, dim: int, rng: np.random.Generator) -> Variability:
    """The Gaussians' own means and their average covariance, with small random loadings."""
    counts, covariance = moments.counts.clip(1e-10), moments.covariance()
    loadings = np.linalg.cholesky(covariance) @ rng.normal(0, START / np.sqrt(dim), (*moments.sums.shape, dim))
    loadings[:, :, 0] = moments.sums / counts[:, None] / PRIOR_OFFSET
    precisions = np.broadcast_to(np.linalg.inv(covariance), moments.scatters.shape)
    return Variability(counts / counts.sum(), loadings, precisions, PRIOR_OFFSET)


def expect(model: Variability, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Sums:
    """The E step, over batches of utterances: (batch, Gaussians) counts and (batch, Gaussians, dim) sums of frames."""
    first, second = model.terms(np.float64)
    first, dim = first.reshape(-1, model.dim), model.dim
    cross, by_gaussian = np.zeros_like(first), np.zeros_like(second)
    mean, square, evidence, utterances = np.zeros(dim), np.zeros((dim, dim)), 0.0, 0
    for counts, sums in batches:
        sums = sums.reshape(len(sums), -1)
        linear = sums @ first
        linear[:, 0] += model.prior_offset
        squares, log_determinant = _invert(unpack(counts @ second, dim) + np.eye(dim))
        ivectors = np.einsum("uij,uj->ui", squares, linear)
        squares += ivectors[:, :, None] * ivectors[:, None, :]
        cross += sums.T @ ivectors
        by_gaussian += counts.T @ pack(squares)
        mean += ivectors.sum(axis=0)
        square += squares.sum(axis=0)
        evidence += (np.vdot(ivectors, linear) - log_determinant - len(linear) * model.prior_offset**2) / 2
        utterances += len(linear)
    return {
        "cross": cross.reshape(model.loadings.shape), "by_gaussian": by_gaussian, "mean": mean, "square": square,
        "evidence": np.array(evidence), "utterances": np.array(utterances),
    }  # fmt: skip


def _invert(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverses of positive definite matrices, and the sum of the matrices' log-determinants."""
    return np.linalg.inv(matrices), 2 * np.log(np.linalg.cholesky(matrices).diagonal(axis1=1, axis2=2)).sum()


def objective(model: Variability, moments: Moments, sums: Sums) -> float:
    """The log-likelihood of a frame given its Gaussians, with the i-vectors integrated out. EM cannot lower it."""
    constants = moments.counts @ np.linalg.slogdet(model.precisions / (2 * np.pi)).logabsdet
    return float(
        (sums["evidence"] + (constants - np.vdot(model.precisions, moments.scatters)) / 2) / moments.counts.sum()
    )


def maximise(model: Variability, moments: Moments, sums: Sums) -> Variability:
    """The M step: the loadings, the covariances, and then the prior."""
    loadings, precisions = model.loadings.copy(), model.precisions.copy()
    whiten = np.linalg.inv(np.linalg.cholesky(VARIANCE_FLOOR * moments.covariance()))
    used = np.flatnonzero(moments.counts >= LEAST_COUNT)
    for start in range(0, len(used), AT_ONCE):
        part = used[start : start + AT_ONCE]
        cross = sums["cross"][part].mT
        loadings[part] = np.linalg.solve(unpack(sums["by_gaussian"][part], model.dim), cross).mT
        covariances = (moments.scatters[part] - loadings[part] @ cross) / moments.counts[part, None, None]
        variances, directions = np.linalg.eigh(whiten @ covariances @ whiten.T)
        roots = whiten.T @ directions / np.sqrt(variances.clip(1))[:, None, :]
        precisions[part] = roots @ roots.mT
    mean = sums["mean"] / sums["utterances"]
    covariance = sums["square"] / sums["utterances"] - np.outer(mean, mean)
    return _standardised(model.weights, loadings, precisions, mean, covariance)


def _standardised(
    weights: np.ndarray, loadings: np.ndarray, precisions: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> Variability:
    """Change the basis so that i-vectors of this mean and covariance follow the standard prior.

    The first axis takes the mean. The others make the average quadratic term diagonal, with the largest first.
    """
    variances, directions = np.linalg.eigh(covariance)
    basis = directions * np.sqrt(variances.clip(1e-7))
    mean = np.linalg.solve(basis, mean)
    rotation = np.linalg.qr(mean[:, None], mode="complete").Q
    basis = basis @ rotation * np.sign(rotation[:, 0] @ mean)
    average = np.tensordot(loadings, weights[:, None, None] * precisions @ loadings, ((0, 1), (0, 1)))
    basis[:, 1:] = basis[:, 1:] @ np.linalg.eigh(basis[:, 1:].T @ average @ basis[:, 1:]).eigenvectors[:, ::-1]
    return Variability(weights, loadings @ basis, precisions, float(np.linalg.norm(mean)))

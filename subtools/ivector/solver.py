"""The inner loop of online estimation: add a period's frames to the i-vector's equations, and solve them again.

The unknown is the i-vector less the prior's mean, and frames are taken less their Gaussian's mean. That removes the
large terms that would cancel, so single precision is enough.
"""

import numpy as np

from subtools.kernels import kernel

STEPS = 15  # Of conjugate gradients for each row, as in Kaldi.
f32 = np.float32


@kernel
def estimate(
    frames: np.ndarray,
    gaussians: np.ndarray,
    shares: np.ndarray,
    scale: float,
    max_count: float,
    means: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    unpacking: np.ndarray,
    quadratic: np.ndarray,
    linear: np.ndarray,
    count: float,
    ivector: np.ndarray,
    rows: np.ndarray,
) -> float:
    """Fill `rows` from (rows, period, dim) frames. Updates `quadratic`, `linear` and `ivector`; returns the count."""
    period, dim = frames.shape[1:]
    counts, sums = np.zeros(len(means), f32), np.zeros(means.shape, f32)
    seen = np.empty(len(means), np.uint32)
    matrix, change = np.empty(unpacking.shape, f32), np.empty(len(ivector), f32)
    for row in range(len(rows)):
        distinct = 0
        for time in range(period):
            for place in range(shares.shape[1]):
                gaussian, share = gaussians[row * period + time, place], f32(scale * shares[row * period + time, place])
                if share == 0:
                    break
                if counts[gaussian] == 0:
                    seen[distinct] = gaussian
                    distinct += 1
                counts[gaussian] += share
                count += float(share)
                for i in range(dim):
                    sums[gaussian, i] += share * (frames[row, time, i] - means[gaussian, i])
        for gaussian in seen[:distinct]:
            _multiply(sums[gaussian], first[gaussian], change)
            linear += change
            share, term = counts[gaussian], second[gaussian]
            for i in range(len(quadratic)):
                quadratic[i] += share * term[i]
            counts[gaussian], sums[gaussian] = 0, 0
        for i in range(len(matrix)):
            for j in range(len(matrix)):
                matrix[i, j] = quadratic[unpacking[i, j]]
            matrix[i, i] += max(count / max_count, 1) if max_count else 1
        _solve(matrix, linear, ivector)
        rows[row] = ivector
    return count


@kernel
def _multiply(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for i in range(len(vector)):
        for j in range(len(out)):
            out[j] += vector[i] * matrix[i, j]


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> f32:
    total = f32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _solve(matrix: np.ndarray, target: np.ndarray, solution: np.ndarray) -> None:
    """Improve the solution of `matrix @ solution = target` by conjugate gradients."""
    product = np.empty_like(solution)
    _multiply(solution, matrix, product)
    residual = (target - product).astype(f32)
    direction, error = residual.copy(), _dot(residual, residual)
    for _ in range(STEPS):
        if error < 1e-20:
            break
        _multiply(direction, matrix, product)
        step = error / _dot(direction, product)
        for i in range(len(solution)):
            solution[i] += step * direction[i]
            residual[i] -= step * product[i]
        before, error = error, _dot(residual, residual)
        for i in range(len(solution)):
            direction[i] = residual[i] + error / before * direction[i]

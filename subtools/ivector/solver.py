"""The inner loop of online estimation: add a period's frames to the i-vector's equations, and solve them again.

The unknown is the i-vector less the prior's mean, and frames are taken less their Gaussian's mean. That removes the
large terms that would cancel, so matrices can be in single precision. The solver's vectors cannot: Kaldi stops
before it converges, and only the same steps end at the same place.
"""

import numpy as np

from subtools.kernels import kernel

STEPS = 15  # Of conjugate gradients for each row, as in Kaldi.
UNROLL = 5
f32 = np.float32


@kernel
def estimate(
    frames: np.ndarray,
    gaussians: np.ndarray,
    shares: np.ndarray,
    max_count: float,
    means: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    quadratic: np.ndarray,
    linear: np.ndarray,
    count: float,
    ivector: np.ndarray,
    rows: np.ndarray,
) -> float:
    """Fill `rows`, each from its part of the frames. Updates `quadratic`, `linear` and `ivector`; returns the count."""
    period, dim = len(frames) // len(rows), frames.shape[1]
    counts, sums = np.zeros(len(means), f32), np.zeros(means.shape, f32)
    met, matrix = np.empty(len(means), np.uint32), np.empty((len(linear), len(linear)), f32)
    change = np.empty(len(linear), f32)
    for row in range(len(rows)):
        distinct = 0
        for time in range(row * period, (row + 1) * period):
            for place in range(shares.shape[1]):
                gaussian, share = gaussians[time, place], shares[time, place]
                if share == 0:
                    break
                if counts[gaussian] == 0:
                    met[distinct] = gaussian
                    distinct += 1
                counts[gaussian] += share
                count += share
                for i in range(dim):
                    sums[gaussian, i] += share * (frames[time, i] - means[gaussian, i])
        for gaussian in met[:distinct]:
            _multiply(sums[gaussian], first[gaussian], change)
            _add(linear, 1.0, change)
            _add(quadratic, counts[gaussian], second[gaussian])
            counts[gaussian], sums[gaussian] = 0, 0
        for i in range(len(matrix)):
            lower = quadratic[i * (i + 1) // 2 :]
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = lower[j]
            matrix[i, i] += max(count / max_count, 1) if max_count else 1
        _solve(matrix, linear, ivector)
        rows[row] = ivector
    return count


@kernel
def _solve(matrix: np.ndarray, target: np.ndarray, solution: np.ndarray) -> None:
    """Improve the solution of `matrix @ solution = target` by conjugate gradients."""
    product = np.empty_like(solution)
    _multiply(solution, matrix, product)
    residual = target - product
    direction, error = residual.copy(), _dot(residual, residual)
    for _ in range(STEPS):
        if error < 1e-30:
            break
        _multiply(direction, matrix, product)
        step = error / _dot(direction, product)
        _add(solution, step, direction)
        _add(residual, -step, product)
        before, error = error, _dot(residual, residual)
        for i in range(len(direction)):
            direction[i] = residual[i] + error / before * direction[i]


@kernel
def _multiply(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """`vector @ matrix`, several rows at a time, which spares most of the loads and stores of `out`."""
    out[:] = 0
    for block in range(len(vector) // UNROLL):
        for j in range(len(out)):
            total = out[j]
            for i in range(UNROLL):
                total += vector[block * UNROLL + i] * matrix[block * UNROLL + i, j]
            out[j] = total
    for i in range(len(vector) // UNROLL * UNROLL, len(vector)):
        _add(out, vector[i], matrix[i])


@kernel
def _add(total: np.ndarray, factor: float, term: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += factor * term[i]


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total

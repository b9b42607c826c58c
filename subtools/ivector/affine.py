"""Multiplying frames by a matrix, so that a frame's result is the same to the last bit whatever frames it comes with.

A BLAS rounds differently for each size of product, and would need the frames spliced into a copy first.
"""

import numpy as np

from subtools.kernels import kernel
from subtools.lanes import LANES, load, store, zero_rows

ROWS = 8  # Frames at a time. Their sums stay in registers.


class Affine:
    def __init__(self, matrix: np.ndarray) -> None:
        """`matrix` is (outputs, inputs + 1), and its last column is an offset."""
        self._outputs, columns = matrix.shape
        blocks = np.pad(matrix, [(0, -len(matrix) % LANES), (0, 0)]).reshape(-1, LANES, columns).mT
        self._blocks = zero_rows(len(blocks) * columns).reshape(blocks.shape)
        self._blocks[:] = blocks

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """If the matrix takes several (time, dim) frames, each is spliced to the next ones, and fewer come out."""
        width, rest = divmod(self._blocks.shape[1] - 1, frames.shape[1])
        assert width and not rest
        count = max(len(frames) - width + 1, 0)
        out = np.empty((count + ROWS) * self._outputs + LANES, np.float32)
        values = np.ascontiguousarray(frames, np.float32).ravel()
        _multiply(values, frames.shape[1], count, self._blocks, out, self._outputs)
        return out[: count * self._outputs].reshape(count, self._outputs)


@kernel
def _multiply(values: np.ndarray, dim: int, count: int, blocks: np.ndarray, out: np.ndarray, outputs: int) -> None:
    """A last block that is not full runs over into the next row, so it goes first. `out` has room to spare."""
    inputs, last = blocks.shape[1] - 1, count - 1
    for first in range(0, count, ROWS):
        x0, x1 = values[first * dim :], values[min(first + 1, last) * dim :]
        x2, x3 = values[min(first + 2, last) * dim :], values[min(first + 3, last) * dim :]
        x4, x5 = values[min(first + 4, last) * dim :], values[min(first + 5, last) * dim :]
        x6, x7 = values[min(first + 6, last) * dim :], values[min(first + 7, last) * dim :]
        for block in range(len(blocks) - 1, -1, -1):
            y0 = y1 = y2 = y3 = y4 = y5 = y6 = y7 = load(blocks, (block, inputs))
            for i in range(inputs):
                weights = load(blocks, (block, i))
                y0, y1, y2, y3 = y0 + weights * x0[i], y1 + weights * x1[i], y2 + weights * x2[i], y3 + weights * x3[i]
                y4, y5, y6, y7 = y4 + weights * x4[i], y5 + weights * x5[i], y6 + weights * x6[i], y7 + weights * x7[i]
            for row, sums in enumerate((y0, y1, y2, y3, y4, y5, y6, y7)):
                store(out, (first + row) * outputs + block * LANES, sums)

"""A 3 x 3 convolution as 16 matrix products, with 4/9 of the multiplications (Lavin and Gray, 2016).

Each 2 x 2 tile of the output comes from the 4 x 4 patch around it. Images are (batch, height, width, channels) here,
and transformed tiles are (16, tiles, channels), a block at a time, so that they stay in the cache.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from subtools.kernels import kernel
from subtools.lanes import LANES, Lanes, load, repeated, store
from subtools.nn.fused.bits import bits, f32

BLOCK_TILES = 1024
FEWEST_CHANNELS = 48  # With fewer, the transforms cost more than is saved.
_SIDE = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], f32)
FILTER_TRANSFORM = np.kron(_SIDE, _SIDE)


def convolved(images: Tensor, filters: nn.Conv2d) -> Tensor:
    """`filters(images)`, for filters that keep the size of an image at stride 1 and have no bias."""
    channels, shape = filters.in_channels, (filters.out_channels, filters.kernel_size, filters.stride)
    if shape != (channels, (3, 3), (1, 1)) or channels < FEWEST_CHANNELS or channels % LANES:
        return filters(images)
    taps = filters.weight.permute(0, 2, 3, 1).flatten(1, 2)
    return _Convolve.apply(images.bfloat16().permute(0, 2, 3, 1).contiguous(), taps).permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, taps: Tensor) -> Tensor:
        """`taps` is (outputs, 9, inputs)."""
        context.save_for_backward(images, taps)
        outputs, matrices = torch.empty_like(images), _transformed(taps)
        for first, patches, products in _blocks(images):
            _collect(bits(outputs), first, bits(torch.bmm(patches, matrices.mT, out=products)))
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Both gradients are those of convolving this one with the flipped taps, so its patches serve twice."""
        images, taps = context.saved_tensors
        to_images, matrices = torch.empty_like(images), _transformed(taps.flip(1))
        to_matrices = torch.zeros(matrices.shape)
        for first, patches, spare in _blocks(gradient):
            _collect(bits(to_images), first, bits(torch.bmm(patches, matrices, out=spare)))
            _expand(bits(spare), bits(images), first)
            to_matrices += torch.bmm(patches.mT, spare)
        to_taps = torch.from_numpy(FILTER_TRANSFORM).T.flip(0) @ to_matrices.flatten(1)
        return to_images, to_taps.view(9, *matrices.shape[1:]).transpose(0, 1)


def _transformed(taps: Tensor) -> Tensor:
    """(16, outputs, inputs)."""
    with torch.autocast("cpu", enabled=False):
        matrices = torch.from_numpy(FILTER_TRANSFORM) @ taps.transpose(0, 1).flatten(1)
    return matrices.bfloat16().view(16, len(taps), -1)


def _blocks(images: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The number of each block's first tile, its transformed patches, and room for as many."""
    batch, height, width, channels = images.shape
    pixels, tiles = bits(images), batch * ((height + 1) // 2) * ((width + 1) // 2)
    blocks = math.ceil(tiles / BLOCK_TILES)
    size = math.ceil(tiles / blocks) | 1  # At a power of two, the 16 would compete for cache lines.
    room = torch.empty(2, 16 * size * channels, dtype=torch.bfloat16)
    for first in range(0, tiles, size):
        patches, spare = room[:, : 16 * min(size, tiles - first) * channels].unflatten(1, (16, -1, channels))
        _spread(bits(patches), pixels, first)
        yield first, patches, spare


@kernel
def _corner(images: np.ndarray, tile: int) -> tuple[int, int, int]:
    """The image, row and column at which a tile starts."""
    down, across = (images.shape[1] + 1) // 2, (images.shape[2] + 1) // 2
    return tile // (down * across), tile // across % down * 2, tile % across * 2


@kernel
def _pixel(images: np.ndarray, image: int, y: int, x: int, channel: int) -> Lanes:
    is_inside = 0 <= y < images.shape[1] and 0 <= x < images.shape[2]
    return load(images, (image, y, x, channel)) if is_inside else repeated(f32(0))


@kernel
def _store_row(tiles: np.ndarray, row: int, tile: int, channel: int, values: Any) -> None:
    for column in range(4):
        store(tiles, (4 * row + column, tile, channel), values[column])


@kernel
def _mixed(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Any:
    return a - c, b + c, c - b, d - b


@kernel
def _mixed_column(images: np.ndarray, image: int, y: int, x: int, channel: int) -> Any:
    above, below = _pixel(images, image, y - 1, x, channel), _pixel(images, image, y + 2, x, channel)
    return _mixed(above, _pixel(images, image, y, x, channel), _pixel(images, image, y + 1, x, channel), below)


@kernel
def _spread(patches: np.ndarray, images: np.ndarray, first: int) -> None:
    for tile in range(patches.shape[1]):
        image, y, x = _corner(images, first + tile)
        for channel in range(0, images.shape[3], LANES):
            a, b = _mixed_column(images, image, y, x - 1, channel), _mixed_column(images, image, y, x, channel)
            c, d = _mixed_column(images, image, y, x + 1, channel), _mixed_column(images, image, y, x + 2, channel)
            for row in range(4):
                _store_row(patches, row, tile, channel, _mixed(a[row], b[row], c[row], d[row]))


@kernel
def _summed(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Any:
    return a + b + c, b - c + d


@kernel
def _summed_column(products: np.ndarray, column: int, tile: int, channel: int) -> Any:
    a, b = load(products, (column, tile, channel)), load(products, (column + 4, tile, channel))
    return _summed(a, b, load(products, (column + 8, tile, channel)), load(products, (column + 12, tile, channel)))


@kernel
def _collect(outputs: np.ndarray, first: int, products: np.ndarray) -> None:
    for tile in range(products.shape[1]):
        image, y, x = _corner(outputs, first + tile)
        for channel in range(0, outputs.shape[3], LANES):
            a, b = _summed_column(products, 0, tile, channel), _summed_column(products, 1, tile, channel)
            c, d = _summed_column(products, 2, tile, channel), _summed_column(products, 3, tile, channel)
            for row in range(2):
                pair = _summed(a[row], b[row], c[row], d[row])
                for column in range(2):
                    if y + row < outputs.shape[1] and x + column < outputs.shape[2]:
                        store(outputs, (image, y + row, x + column, channel), pair[column])


@kernel
def _unsummed(a: Lanes, b: Lanes) -> Any:
    return a, a + b, a - b, b


@kernel
def _expand(tiles: np.ndarray, images: np.ndarray, first: int) -> None:
    """The transpose of `_collect`."""
    for tile in range(tiles.shape[1]):
        image, y, x = _corner(images, first + tile)
        for channel in range(0, images.shape[3], LANES):
            left = _unsummed(_pixel(images, image, y, x, channel), _pixel(images, image, y + 1, x, channel))
            right = _unsummed(_pixel(images, image, y, x + 1, channel), _pixel(images, image, y + 1, x + 1, channel))
            for row in range(4):
                _store_row(tiles, row, tile, channel, _unsummed(left[row], right[row]))

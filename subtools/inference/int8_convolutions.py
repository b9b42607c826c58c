"""Convolutions in 8 bits, with the images between them in 8 bits too.

That needs each image's range beforehand. A batch norm tells it: its offset and scale are the mean and the deviation of
its output over the training data. Nothing tells the range of the features, so the first convolution stays as it is.
"""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from subtools.inference.graph import RUNTIME, Graph, options, rounded_weights

DEVIATIONS = 6  # How far a range reaches from the mean. What lies beyond is clipped.


class Rounded(NamedTuple):
    """An image as `(stored - zero) * step`. These are the arguments that ONNX's operators take for one."""

    stored: str
    step: np.float32
    zero: np.uint8


class Convolutions:
    """Only adds nodes, and takes away those whose outputs they give. The rest of the old ones end up unused."""

    def __init__(self, graph: Graph, largest: int) -> None:
        self._graph, self._largest = graph, largest
        self._reaches: dict[str, np.ndarray] = {}  # How far from zero each channel of an image goes.
        self._rounded: dict[str, Rounded] = {}

    def visit(self, node: NodeProto) -> None:
        graph, name = self._graph, node.output[0]
        if node.op_type == "BatchNormalization" and self._filters_before(node):
            deviation, mean = (graph.constants[name] for name in node.input[1:3])
            self._reaches[name] = np.abs(mean) + DEVIATIONS * np.abs(deviation)
        elif node.op_type in ("Add", "Relu") and all(name in self._reaches for name in node.input):
            self._reaches[name] = np.sqrt(sum(self._reaches[name] ** 2 for name in node.input))
        if node.op_type == "Relu" and name in self._reaches and (image := self._computed(node.input[0], False)):
            self._rounded[name] = image
            graph.apply("DequantizeLinear", *image, to_name=name)
        else:
            graph.nodes.append(node)

    def _filters_before(self, norm: NodeProto) -> NodeProto | None:
        """The 2-D convolution that the norm can be folded into."""
        node = self._graph.makers.get(norm.input[0])
        if not (node and node.op_type == "Conv" and len(node.input) == 2 and self._graph.norm_as_affine(norm)):
            return None
        weights = self._graph.constants.get(node.input[1])
        return node if weights is not None and (weights.ndim, weights.dtype) == (4, np.float32) else None

    def _computed(self, name: str, is_signed: bool) -> Rounded | None:
        """In 8 bits, from images in 8 bits. Without a sign, the clipping is a ReLU."""
        graph, node, (step, zero) = self._graph, self._graph.makers[name], self._grid(name, is_signed)
        if node.op_type == "Add":
            left, right = map(self._as_input, node.input)
            return Rounded(graph.apply("QLinearAdd", *left, *right, step, zero, domain=RUNTIME), step, zero)
        filters = self._filters_before(node) if node.op_type == "BatchNormalization" else None
        if not (filters and filters.input[0] in self._reaches and (affine := graph.norm_as_affine(node))):
            return None
        image, (scale, offset) = self._as_input(filters.input[0]), affine
        weights, steps = rounded_weights(graph.constants[filters.input[1]] * scale[:, None, None, None], self._largest)
        bias = np.rint(offset / (steps * image.step)).clip(-(2**30), 2**30).astype(np.int32)
        arguments = (*image, weights, steps, np.int8(0), step, zero, bias)
        return Rounded(graph.apply("QLinearConv", *arguments, **options(filters)), step, zero)

    def _as_input(self, name: str) -> Rounded:
        if name not in self._rounded:
            is_signed = self._graph.makers[name].op_type != "Relu"
            grid = self._grid(name, is_signed)
            image = self._computed(name, is_signed)
            self._rounded[name] = image or Rounded(self._graph.apply("QuantizeLinear", name, *grid), *grid)
        return self._rounded[name]

    def _grid(self, name: str, is_signed: bool) -> tuple[np.float32, np.uint8]:
        levels, zero = (127, 128) if is_signed else (255, 0)
        return np.float32(max(self._reaches[name].max(), 1e-6) / levels), np.uint8(zero)

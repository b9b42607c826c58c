"""Convolutions in 8 bits, with the images between them in 8 bits too.

That needs each image's range beforehand. A batch norm tells it: its offset and scale are the mean and the deviation of
its output over the training data. Nothing tells the range of the features, so the first convolution stays as it is.

Audio unlike the training data, such as digital silence, can go far beyond any useful range. So the graph gets a
further output, which says whether an image was clipped, and the engine then takes the plain graph for that input.
"""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from subtools.inference.graph import RUNTIME, Graph, options, rounded_weights

DEVIATIONS = 24  # How far a range reaches from the mean. Speech has long tails: it gets to about 20.
MEANS = 4  # Ranges add in squares. This is room for the sum of 16 channels that training has left constant.
LEAST_SHARE = 0.02  # Of the widest channel's range, so that one that no longer matters is not found clipped.


class Rounded(NamedTuple):
    """An image as `(stored - zero) * step`, in its channels' units. ONNX's operators take these three for one."""

    stored: str
    step: np.float32
    zero: np.uint8


def round_convolutions(graph: Graph, largest: int) -> None:
    if sum(node.op_type == "Conv" for node in graph.nodes) < 3:  # One alone would gain less than the conversions cost.
        return
    convolutions = _Convolutions(graph, largest)
    graph.rewrite(convolutions.visit)
    if images := convolutions.rounded.values():
        peaks = graph.apply("Concat", *(graph.apply("ReduceMax", image.stored) for image in images), axis=0)
        graph.add_flag(graph.apply("Equal", graph.apply("ReduceMax", peaks), np.uint8(255), to_name="is_clipped"))


class _Convolutions:
    """Replaces each ReLU after convolutions. The nodes that led up to it are then unused."""

    def __init__(self, graph: Graph, largest: int) -> None:
        self._graph, self._largest = graph, largest
        self.rounded: dict[str, Rounded] = {}
        self._reaches: dict[str, np.ndarray] = {}  # How far from zero each channel of an image goes.
        groups: dict[str, set[str]] = {}  # Images that are added to one another need the same units.
        for node in graph.nodes:
            if (reach := self._reach(node)) is not None:
                self._reaches[node.output[0]] = reach
                group = {node.output[0]}.union(*(groups.get(name, ()) for name in node.input))
                groups |= dict.fromkeys(group, group)
        self._units = {name: np.max([self._reaches[one] for one in group], axis=0) for name, group in groups.items()}

    def visit(self, node: NodeProto) -> None:
        name = node.output[0]
        if node.op_type == "Relu" and name in self._reaches and (image := self._computed(node.input[0], False)):
            self.rounded[name] = image
            self._graph.apply("DequantizeLinear", image.stored, self._units[name] * image.step, to_name=name)
        else:
            self._graph.nodes.append(node)

    def _reach(self, node: NodeProto) -> np.ndarray | None:
        if self._filters_before(node):
            deviation, mean = (self._graph.constants[name] for name in node.input[1:3])
            reach = MEANS * np.abs(mean) + DEVIATIONS * np.abs(deviation)
            return reach.clip(reach.max() * LEAST_SHARE + 1e-6)
        terms = [self._reaches[name] for name in node.input if name in self._reaches]
        if node.op_type in ("Add", "Relu") and len(terms) == len(node.input) and len(terms[0]) == len(terms[-1]):
            return np.linalg.norm(terms, axis=0)
        return None

    def _filters_before(self, norm: NodeProto) -> NodeProto | None:
        """If the node is a batch norm, the 2-D convolution that it can be folded into."""
        graph = self._graph
        node = graph.makers.get(norm.input[0]) if norm.op_type == "BatchNormalization" else None
        if not (node and node.op_type == "Conv" and len(node.input) == 2 and graph.norm_as_affine(norm)):
            return None
        weights = graph.constants.get(node.input[1], np.zeros(()))
        return node if (weights.ndim, weights.dtype, options(node).get("group", 1)) == (4, np.float32, 1) else None

    def _computed(self, name: str, is_signed: bool) -> Rounded | None:
        """In 8 bits, from images in 8 bits. Without a sign, the clipping at zero is a ReLU."""
        graph, node, (step, zero) = self._graph, self._graph.makers[name], self._grid(name, is_signed)
        if node.op_type == "Add":
            left, right = map(self._as_input, node.input)
            return Rounded(graph.apply("QLinearAdd", *left, *right, step, zero, domain=RUNTIME), step, zero)
        filters = self._filters_before(node)
        if not (filters and self._is_unsigned(filters.input[0]) and (affine := graph.norm_as_affine(node))):
            return None
        image, (scale, offset) = self._as_input(filters.input[0]), np.array(affine) / self._units[name]
        factors = np.outer(scale, self._units[filters.input[0]])[:, :, None, None]
        least = np.abs(offset) / (2**30 * image.step)  # For the bias to fit in 32 bits.
        weights, steps = rounded_weights(graph.constants[filters.input[1]] * factors, self._largest, least)
        bias = np.rint(offset / (steps * image.step)).astype(np.int32)
        arguments = (*image, weights, steps, np.int8(0), step, zero, bias)
        return Rounded(graph.apply("QLinearConv", *arguments, **options(filters)), step, zero)

    def _as_input(self, name: str) -> Rounded:
        if name not in self.rounded:
            is_signed = not self._is_unsigned(name)
            self.rounded[name] = self._computed(name, is_signed) or self._from_floats(name, is_signed)
        return self.rounded[name]

    def _is_unsigned(self, name: str) -> bool:
        return name in self._reaches and self._graph.makers[name].op_type == "Relu"

    def _from_floats(self, name: str, is_signed: bool) -> Rounded:
        (step, zero), units = self._grid(name, is_signed), self._units[name]
        return Rounded(self._graph.apply("QuantizeLinear", name, units * step, np.full(len(units), zero)), step, zero)

    def _grid(self, name: str, is_signed: bool) -> tuple[np.float32, np.uint8]:
        """What has a sign goes into a sum and then a ReLU, so it needs less room below zero than above."""
        levels, zero = (191, 64) if is_signed else (255, 0)
        return np.float32((self._reaches[name] / self._units[name]).max() / levels), np.uint8(zero)

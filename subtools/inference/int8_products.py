"""Matrix products in 8 bits, with as few passes over the frames between them as can be.

Each frame is rounded by a scale of its own. The first product stays as it is: its inputs differ so much in size that
it would cause more error than all the others.

Biases, batch norms and constant factors are not applied where they stand. They are owed, until the weights of a
product before or after can take them in. What is computed is then often a sum of ReLUs, which needs no sign bit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from subtools.inference.graph import RUNTIME, Graph, inputs_of, options, rounded_weights

LEAST_SCALE = 1e-12
MOST_MEAN = 8  # Deviations. A unit whose mean is further from zero would set the step of every frame.


@dataclass(frozen=True)
class Owing:
    """A tensor of the plain graph, as `stored * scale + offset` along the last axis."""

    stored: str
    scale: np.ndarray  # Never zero, and alike in all dimensions but for the sign.
    offset: np.ndarray
    is_unsigned: bool = False  # Of what is stored.
    gains: tuple[str, ...] = ()  # Constants that nothing else depends on. Scaling them all up scales what is stored.


class Products:
    def __init__(self, graph: Graph, largest: int) -> None:
        self._graph, self._largest, self._readers = graph, largest, graph.readers()
        self._owing: dict[str, Owing] = {}
        self._paid: set[str] = set()
        self._states: dict[str, Owing] = {}  # How the next piece will read each of these outputs.
        self._flattened: dict[str, tuple[str, str]] = {}  # Of which tensor, and how that is stored.
        self._is_first = True
        # A rule gives the node's output, or None if the node has to stay as it is.
        self._rules: dict[str, Callable[[NodeProto], Owing | None]] = {
            "MatMul": self._product,
            "Gemm": self._product,
            "Relu": self._relu,
            "BatchNormalization": self._norm,
            "Add": self._add,
            "Mul": self._mul,
            "Flatten": self._reshape,
            "Reshape": self._reshape,
            "Slice": self._slice,
            "Concat": self._concat,
        }

    def visit(self, node: NodeProto) -> None:
        name = node.output[0]
        if node.op_type == "Shape" and node.input[0] in self._owing:
            self._graph.apply("Shape", self._owing[node.input[0]].stored, to_name=name, **options(node))
        elif node.op_type in self._rules and (value := self._rules[node.op_type](node)):
            self._owing[name] = value if self._readers[name] == 1 else replace(value, gains=())
            if name in self._graph.outputs:
                self._pay(name)
        else:
            assert name not in self._states, "a state must owe what it owed in the piece before"
            for needed in inputs_of(node):
                self._pay(needed)
            self._graph.nodes.append(node)

    def _pay(self, name: str) -> str:
        """Compute the tensor under its own name. A stream's state is left owing, since only this graph reads it."""
        if (value := self._owing.get(name)) and name not in self._paid:
            self._paid.add(name)
            wanted = self._states.get(name) or _settled(name, len(value.scale))
            self._graph.apply("Identity", self._like(value, wanted).stored, to_name=name)
        return name

    def _like(self, value: Owing, other: Owing) -> Owing:
        """The same tensor, owing what the other owes."""
        value = self._rescaled(value, other.scale)
        if not (shift := (value.offset - other.offset) / other.scale).any():
            return value
        constant = self._graph.constant(shift)
        gains = (*value.gains, constant) if value.gains else ()
        return Owing(self._graph.apply("Add", value.stored, constant), other.scale, other.offset, gains=gains)

    def _rescaled(self, value: Owing, scale: np.ndarray) -> Owing:
        factor = value.scale / scale
        if (factor == 1).all():
            return value
        if not (value.gains and (factor > 0).all()):
            return Owing(self._graph.apply("Mul", value.stored, factor), scale, value.offset)
        for name in value.gains:
            self._graph.constants[name] = self._graph.constants[name] * factor
        return replace(value, scale=scale)

    def _product(self, node: NodeProto) -> Owing | None:
        graph, given = self._graph, options(node)
        constants = [graph.constants.get(name, np.zeros(())) for name in node.input[1:]]
        is_plain = (given.get("alpha", 1), given.get("beta", 1), given.get("transA", 0)) == (1, 1, 0)
        if not (is_plain and [one.ndim for one in constants] in ([2], [2, 1]) and constants[0].dtype == np.float32):
            return None
        matrix, *biases = constants
        matrix = matrix.T if given.get("transB") else matrix
        frames = self._owing.get(node.input[0]) or _settled(node.input[0], len(matrix))
        matrix = matrix * frames.scale[:, None]
        if self._is_first:
            self._is_first, gain = False, graph.constant(matrix)
            stored = graph.apply("MatMul", frames.stored, gain)
        else:
            rounded, steps = rounded_weights(matrix.T, self._largest)
            matrix, gain = rounded.T * steps, graph.constant(steps)  # The offset meets the same rounding errors.
            stored = self._rounded_product(frames, rounded.T, gain)
        offset = (frames.offset / frames.scale) @ matrix + sum(biases)
        return Owing(stored, np.ones_like(offset), offset, gains=(gain,))

    def _rounded_product(self, frames: Owing, weights: np.ndarray, steps: str) -> str:
        """A frame of zeros has a step of zero, which also cancels whatever it was rounded to."""
        apply, last = self._graph.apply, np.array([-1])
        levels, zero = (255, np.uint8(0)) if frames.is_unsigned else (127, np.uint8(128))
        peak = apply("ReduceMax", frames.stored if frames.is_unsigned else apply("Abs", frames.stored), last)
        step = apply("Mul", peak, np.float32(1 / levels))
        zeros = [apply("Expand", zero, apply("Shape", step))] if zero else []
        rounded = apply("QuantizeLinear", frames.stored, step, *zeros, axis=-1, block_size=len(weights))
        sums = apply("MatMulIntegerToFloat", rounded, weights, np.float32(1), steps, zero, domain=RUNTIME)
        return apply("Mul", sums, step)

    def _relu(self, node: NodeProto) -> Owing | None:
        if not (value := self._owing.get(node.input[0])):
            return None
        value = self._like(value, _settled("", len(value.scale)))
        return replace(value, stored=self._graph.apply("Relu", value.stored), is_unsigned=True)

    def _norm(self, node: NodeProto) -> Owing | None:
        """Its scale goes into the product before, so that all dimensions are of a size when they are rounded."""
        value, affine = self._owing.get(node.input[0]), self._graph.norm_as_affine(node)
        if not (value and value.gains and affine and len(self._graph.shapes.get(node.input[0], [])) == 2):
            return None
        deviation, _, mean, _ = (self._graph.constants[name] for name in node.input[1:])
        if np.abs((mean - value.offset) * affine[0]).max() > MOST_MEAN * np.sqrt(np.mean(deviation**2)):
            return None
        scale = value.scale * affine[0]
        scale[np.abs(scale) < LEAST_SCALE] = LEAST_SCALE
        return self._rescaled(replace(value, scale=scale, offset=value.offset * affine[0] + affine[1]), np.sign(scale))

    def _add(self, node: NodeProto) -> Owing | None:
        if found := self._with_constant(node):
            return replace(found[0], offset=found[0].offset + found[1])
        values = self._all_owing(node.input)
        if not values or len(values[0].scale) != len(values[1].scale):
            return None
        kept, changed = sorted(values, key=lambda value: bool(value.gains))
        changed = self._rescaled(changed, kept.scale)
        stored = self._graph.apply("Add", kept.stored, changed.stored)
        return Owing(stored, kept.scale, kept.offset + changed.offset, kept.is_unsigned and changed.is_unsigned)

    def _mul(self, node: NodeProto) -> Owing | None:
        """Only by one number, so that the dimensions of what is stored keep their true proportions."""
        if not (found := self._with_constant(node)) or found[1].size > 1:
            return None
        value, factor = found
        value = replace(value, scale=value.scale * factor, offset=value.offset * factor)
        return value if np.abs(value.scale).min() >= LEAST_SCALE else None

    def _reshape(self, node: NodeProto) -> Owing | None:
        """One that keeps frames whole, or puts several side by side."""
        value, width = self._owing.get(node.input[0]), (self._graph.shapes.get(node.output[0]) or [0])[-1]
        if not (value and width and width % len(value.scale) == 0):
            return None
        if self._undoes_flatten(node, value):
            return replace(value, stored=self._flattened[value.stored][1])
        if (count := width // len(value.scale)) > 1:
            value = replace(value, scale=np.tile(value.scale, count), offset=np.tile(value.offset, count), gains=())
        moved = self._moved(node, value)
        if node.op_type == "Flatten":
            self._flattened[moved.stored] = (node.input[0], value.stored)
        return moved

    def _undoes_flatten(self, node: NodeProto, value: Owing) -> bool:
        """As around a batch norm that is gone. On small pieces of a stream, even nodes that do nothing count."""
        shape = self._graph.makers.get(node.input[-1])
        if not (shape and shape.op_type == "Shape" and not shape.attribute and value.stored in self._flattened):
            return False
        return shape.input[0] == self._flattened[value.stored][0]

    def _slice(self, node: NodeProto) -> Owing | None:
        value, bounds = self._owing.get(node.input[0]), [self._graph.constants.get(name) for name in node.input[1:]]
        numbers = [bound.item() for bound in bounds if bound is not None and bound.size == 1]
        if not (value and len(numbers) == len(bounds) == 4 and (shape := self._graph.shapes.get(node.input[0]))):
            return None
        start, stop, axis, step = numbers
        if axis in (-1, len(shape) - 1):
            part = slice(start, stop, step)
            value = replace(value, scale=value.scale[part], offset=value.offset[part], gains=())
        return self._moved(node, value) if len(value.scale) else None

    def _concat(self, node: NodeProto) -> Owing | None:
        graph, axis = self._graph, options(node)["axis"]
        state, *others = node.input
        if f"next_{state}" in graph.outputs and len(others) == 1 and (value := self._owing.get(others[0])):
            self._states[f"next_{state}"] = value
            return replace(value, stored=graph.apply("Concat", state, value.stored, axis=axis), gains=())
        values, shape = self._all_owing(node.input), graph.shapes.get(node.output[0])
        if not (values and shape and axis in (-1, len(shape) - 1)):
            return None
        if np.ptp(np.abs(scale := np.concatenate([value.scale for value in values]))):
            return None
        return Owing(
            graph.apply("Concat", *(value.stored for value in values), axis=axis),
            scale,
            np.concatenate([value.offset for value in values]),
            all(value.is_unsigned for value in values),
        )

    def _moved(self, node: NodeProto, value: Owing) -> Owing:
        """After a node that only picks or rearranges the numbers of its first input."""
        return replace(value, stored=self._graph.apply(node.op_type, value.stored, *node.input[1:], **options(node)))

    def _all_owing(self, names: list[str]) -> list[Owing]:
        return [self._owing[name] for name in names] if all(name in self._owing for name in names) else []

    def _with_constant(self, node: NodeProto) -> tuple[Owing, np.ndarray] | None:
        """The two inputs, if one is a number or has a number for each dimension of the other."""
        for one, other in (node.input, node.input[::-1]):
            value, constant = self._owing.get(one), self._graph.constants.get(other)
            if value and constant is not None and constant.shape in ((), (1,), value.scale.shape):
                return value, constant
        return None


def _settled(name: str, width: int) -> Owing:
    return Owing(name, np.ones(width, np.float32), np.zeros(width, np.float32))

"""An ONNX graph in a form that is easy to rewrite."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper, shape_inference, version_converter

OPSET = 21  # The first in which QuantizeLinear takes a scale for each row.
RUNTIME = "com.microsoft"  # The domain of onnxruntime's own operators.


class Graph:
    def __init__(self, serialised: bytes) -> None:
        self._model = version_converter.convert_version(onnx.load_from_string(serialised), OPSET)
        graph = shape_inference.infer_shapes(self._model, data_prop=True).graph
        self.inputs, self.outputs = ([tensor.name for tensor in side] for side in (graph.input, graph.output))
        self.shapes: dict[str, list[int]] = {  # Those that are known, with 0 for a size that is not.
            tensor.name: [dim.dim_value for dim in tensor.type.tensor_type.shape.dim]
            for tensor in (*graph.input, *graph.value_info, *graph.output)
            if tensor.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        }
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._numbers = itertools.count()
        self.nodes: list[NodeProto] = []
        for node in graph.node:
            if node.op_type == "Constant" and "value" in options(node):
                self.constants[node.output[0]] = numpy_helper.to_array(options(node)["value"])
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
            else:
                self.nodes.append(node)
        self.makers = {name: node for node in self.nodes for name in node.output}  # In the plain graph.

    def readers(self) -> Counter[str]:
        """How often each tensor's values are read."""
        names = (name for node in self.nodes if node.op_type != "Shape" for name in inputs_of(node))
        return Counter([*names, *self.outputs])

    def rewrite(self, visit: Callable[[NodeProto], None]) -> None:
        """Empty the graph, and have `visit` put in each node again, or whatever takes its place."""
        nodes, self.nodes = self.nodes, []
        for node in nodes:
            visit(node)

    def constant(self, value: np.ndarray | np.generic) -> str:
        name = f"int8.{next(self._numbers)}"
        self.constants[name] = np.asarray(value)
        return name

    def apply(self, operator: str, *inputs: str | np.ndarray | np.generic, to_name: str = "", **options: Any) -> str:
        """Add a node, and return the name of its output."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = to_name or f"int8.{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, names, [output], **options))
        return output

    def add_flag(self, name: str) -> None:
        """Make a boolean tensor a further output."""
        self.outputs.append(name)
        self._model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, None))

    def norm_as_affine(self, norm: NodeProto) -> tuple[np.ndarray, np.ndarray] | None:
        """The scale and offset of a BatchNormalization, if they are constant."""
        if not all(name in self.constants for name in norm.input[1:]):
            return None
        deviation, centre, mean, variance = (self.constants[name] for name in norm.input[1:])
        scale = deviation / np.sqrt(variance + options(norm).get("epsilon", 1e-5))
        return scale, centre - mean * scale

    def serialised(self) -> bytes:
        """Without what no output needs."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(inputs_of(node))
                nodes.append(node)
        tensors = [numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in needed]
        old = self._model.graph
        graph = helper.make_graph(nodes[::-1], old.name, old.input, old.output, tensors)
        opsets = [*self._model.opset_import, helper.make_opsetid(RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def options(node: NodeProto) -> dict[str, Any]:
    return {option.name: helper.get_attribute_value(option) for option in node.attribute}


def inputs_of(node: NodeProto) -> Iterator[str]:
    """With those inside the branches and loops of a user's network."""
    yield from node.input
    for option in node.attribute:
        for inner in option.g.node:
            yield from inputs_of(inner)


def rounded_weights(weights: np.ndarray, largest: int, least: np.ndarray | float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Integers of up to `largest`, and a step of at least `least` for each output, which is the first axis."""
    steps = (np.abs(weights).reshape(len(weights), -1).max(axis=1) / largest).clip(least + 1e-20)
    return np.ascontiguousarray(np.rint(weights.T / steps).T, np.int8), steps

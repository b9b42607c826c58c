"""Turning a graph's matrix products into 8-bit ones.

Each frame is rounded by a scale of its own, so a result depends on neither the batch nor the chunk. The first
product stays as it is: its inputs differ so much in size that it would cause more error than all the others.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

DOMAIN = "com.microsoft"
CONSTANTS: dict[str, np.ndarray] = {
    "int8.last": np.array([-1], np.int64),
    "int8.step": np.array(1 / 127, np.float32),
    "int8.tiny": np.array(1e-20, np.float32),
    "int8.zero": np.array(128, np.uint8),
}


def quantised(serialised: bytes, largest: int = 127) -> bytes:
    """The weights are rounded to integers of up to `largest`."""
    model = onnx.load_from_string(serialised)
    graph, nodes = model.graph, []
    weights = {tensor.name: tensor for tensor in graph.initializer}
    is_first = True
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
        is_product = node.op_type in ("MatMul", "Gemm") and _is_plain(node, weights)
        if is_first or not is_product:
            is_first = is_first and not is_product
            nodes.append(node)
            continue
        matrix = numpy_helper.to_array(weights[node.input[1]])
        matrix = matrix.T if any(option.name == "transB" and option.i for option in node.attribute) else matrix
        steps = np.abs(matrix).max(axis=0).clip(1e-20) / largest
        rounded = np.rint(matrix / steps).astype(np.int8)
        for part, value in (("weights", rounded), ("steps", steps)):
            graph.initializer.append(numpy_helper.from_array(value, f"{node.output[0]}.{part}"))
        nodes += _product(node.input[0], node.input[2:], node.output[0])
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in CONSTANTS.items())
    used = _inputs(nodes)
    nodes = [node for node in nodes if node.output[0] in used or node.output[0] not in weights]
    used = _inputs(nodes)
    tensors = [tensor for tensor in graph.initializer if tensor.name in used]
    rewritten = helper.make_graph(nodes, graph.name, graph.input, graph.output, tensors)
    graph.CopyFrom(rewritten)
    model.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return model.SerializeToString()


def _is_plain(product: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    """Frames times one matrix of weights, with no scale."""
    options = {option.name: helper.get_attribute_value(option) for option in product.attribute}
    is_matrix = product.input[1] in weights and len(weights[product.input[1]].dims) == 2
    return is_matrix and (options.get("alpha", 1), options.get("beta", 1), options.get("transA", 0)) == (1, 1, 0)


def _inputs(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """With those inside the branches and loops of a user's network."""
    return {name for node in nodes for name in chain(node.input, *(_inputs(a.g.node) for a in node.attribute))}


def _product(frames: str, bias: list[str], result: str) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def apply(operator: str, *inputs: str, **options: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{result}.{len(nodes)}"], **options))
        return nodes[-1].output[0]

    peak = apply("Max", apply("ReduceMax", apply("Abs", frames), "int8.last"), "int8.tiny")
    rounded = apply("QuantizeLinear", apply("Div", frames, peak), "int8.step", "int8.zero")
    arguments = (rounded, f"{result}.weights", "int8.step", f"{result}.steps", "int8.zero")
    product = apply("Mul", apply("MatMulIntegerToFloat", *arguments, domain=DOMAIN), peak)
    if bias:
        apply("Add", product, *bias)
    nodes[-1].output[0] = result
    return nodes

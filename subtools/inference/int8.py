"""From a network's plain graph to one that works in 8 bits. No scale depends on the batch or the chunk."""

from functools import partial

import numpy as np
from onnx import NodeProto

from subtools.inference.graph import Graph, options
from subtools.inference.int8_convolutions import round_convolutions
from subtools.inference.int8_products import Products


def quantised(serialised: bytes, largest: int = 127) -> bytes:
    """The weights are rounded to integers of up to `largest`."""
    graph = Graph(serialised)
    round_convolutions(graph, largest)
    graph.rewrite(partial(_pool_by_product, graph))
    graph.rewrite(Products(graph, largest).visit)
    return graph.serialised()


def _pool_by_product(graph: Graph, node: NodeProto) -> None:
    """onnxruntime multiplies frames by a row of ones twenty times as fast as it sums them over time."""
    is_sum = node.op_type in ("ReduceSum", "ReduceMean") and len(node.input) == 2 and options(node).get("keepdims", 1)
    if not (is_sum and len(graph.shapes.get(node.input[0], [])) == 3 and _is_time(graph.constants.get(node.input[1]))):
        graph.nodes.append(node)
        return
    count = graph.apply("Shape", node.input[0], start=1, end=2)
    row = graph.apply("Expand", np.ones((1, 1), np.float32), count)
    if node.op_type == "ReduceMean":
        row = graph.apply("Div", row, graph.apply("CastLike", count, row))
    graph.apply("MatMul", row, node.input[0], to_name=node.output[0])


def _is_time(axes: np.ndarray | None) -> bool:
    return axes is not None and axes.tolist() == [1]

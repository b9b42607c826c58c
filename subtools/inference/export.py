"""A model as others see it: a summary to read, and an ONNX file that carries the same facts."""

import json
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from subtools import __version__
from subtools.errors import UserError
from subtools.files import staged
from subtools.inference.model import INT8_ONNX, ONNX, Model

STATISTICS = ("running_mean", "running_var", "num_batches_tracked")  # Stored like weights, but not learnt.


def export(model: Model, path: Path) -> None:
    """The network, with each of the model's facts as JSON in the metadata."""
    is_own = path.exists() and path.resolve().is_relative_to(model.path.resolve())
    if is_own and (path.suffix != ".onnx" or path.name in (ONNX, INT8_ONNX)):
        raise UserError(f"{path}: the export would replace a part of the model")
    network = _read_network(model)
    network.producer_name, network.producer_version = "subtools", __version__
    onnx.helper.set_model_props(network, {key: json.dumps(value) for key, value in model.facts().items()})
    with staged(path) as partial:
        partial.write_bytes(network.SerializeToString())


def summary(model: Model) -> dict[str, Any]:
    graph = _read_network(model).graph
    shapes = {
        side: {
            tensor.name: ["any" if dim.dim_param else dim.dim_value for dim in tensor.type.tensor_type.shape.dim]
            for tensor in tensors
        }
        for side, tensors in (("inputs", graph.input), ("outputs", graph.output))
    }
    return model.facts() | model.extras() | {"parameters": _count_parameters(model), "onnx": shapes}


def _read_network(model: Model) -> onnx.ModelProto:
    try:
        network = onnx.load_from_string((model.path / ONNX).read_bytes())
    except DecodeError:
        network = onnx.ModelProto()
    if not (network.graph.output and network.opset_import):
        raise UserError(f"{model.path / ONNX}: truncated or damaged")
    return network


def _count_parameters(model: Model) -> int:
    """Of the network alone, without a training head."""
    stored = model.weights().items()
    return sum(value.size for name, value in stored if name.startswith("network.") and not name.endswith(STATISTICS))

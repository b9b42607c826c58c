"""Writing a trained network's weights and ONNX graph."""

import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from subtools.nn.tdnnf import Tdnnf


def save_weights(modules: dict[str, nn.Module], path: Path) -> None:
    weights = nn.ModuleDict(modules).state_dict()
    path.write_bytes(safetensors.torch.save({name: value.contiguous() for name, value in weights.items()}))


def export_onnx(
    network: nn.Module, example: tuple[Any, ...], inputs: list[str], outputs: list[str], path: Path
) -> None:
    """Each input is (1, time, dim), and the graph takes any time. The names run through lists of tensors."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            example,
            path,
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {1: f"{name}_time"} for name in inputs},
            opset_version=18,
            training=torch.onnx.TrainingMode.PRESERVE,  # Keeps the batch norms of convolutions, which int8 reads.
            dynamo=False,  # Tracing. With a length for each state, torch.export takes thirty times as long.
        )


def export_stream(network: Tdnnf, path: Path) -> None:
    """From `feats`, `ivectors` and `state_N` to `outputs` and `next_state_N`. The first states have no frames."""

    def inputs(frames: int) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.zeros(1, frames, network.feature_dim), torch.zeros(1, frames, network.ivector_dim)

    with torch.no_grad():
        _, state = network.eval()(*inputs(sum(network.config.context) + 1), [])
    names = [f"state_{number}" for number in range(len(state))]
    example = (*inputs(network.config.subsampling), state)
    outputs = ["outputs", *(f"next_{name}" for name in names)]
    with network.register_forward_hook(lambda _, __, result: (result[0], *result[1])):  # torch fails on an empty list.
        export_onnx(network, example, ["feats", "ivectors", *names], outputs, path)

"""Writing a trained network's weights and ONNX graph."""

import logging
import warnings
from pathlib import Path

import safetensors.torch
import torch
from torch import nn


def save_weights(module: nn.Module, path: Path) -> None:
    path.write_bytes(safetensors.torch.save({name: value.contiguous() for name, value in module.state_dict().items()}))


def export_onnx(network: nn.Module, input_dim: int, context: int, path: Path) -> None:
    """A graph from `frames`, (1, time, dim) of any length above the context, to `embedding`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 2 * context + 200, input_dim),),
            path,
            input_names=["frames"],
            output_names=["embedding"],
            dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
            external_data=False,
            verbose=False,
        )

"""Writing a trained network's weights and ONNX graph."""

import logging
import warnings
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn


def save_weights(module: nn.Module, path: Path) -> None:
    path.write_bytes(safetensors.torch.save({name: value.contiguous() for name, value in module.state_dict().items()}))


def export_onnx(
    network: nn.Module, example: tuple[Any, ...], inputs: list[str], outputs: list[str], path: Path
) -> None:
    """Each input is (1, time, dim), and the graph takes any time. The names run through lists of tensors."""

    def any_time(argument: Tensor | list[Tensor]) -> object:
        return [any_time(item) for item in argument] if isinstance(argument, list) else {1: torch.export.Dim.DYNAMIC}

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            example,
            path,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=tuple(map(any_time, example)),
            external_data=False,
            verbose=False,
        )

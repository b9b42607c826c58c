"""The engine for GPUs, which need large batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.nn.utils.rnn import pad_sequence

from subtools.errors import UserError
from subtools.inference.model import WEIGHTS, Model

BATCH_FRAMES = 50_000  # With the padding.


def cuda_device(gpu: int) -> torch.device:
    if gpu >= (count := torch.cuda.device_count()):
        raise UserError(f"--gpu-id {gpu}: no such GPU; torch sees {count}")
    return torch.device("cuda", gpu)


class TorchEngine:
    def __init__(self, model: Model, device: torch.device, bf16: bool) -> None:
        self._device, self._bf16 = device, bf16
        self._network = model.untrained_network()
        try:
            weights = safetensors.torch.load((model.path / WEIGHTS).read_bytes())
            torch.nn.ModuleDict({"network": self._network}).load_state_dict(
                {name: value for name, value in weights.items() if name.startswith("network.")}
            )
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise UserError(f"{model.path / WEIGHTS}: truncated or damaged ({error})") from None
        self._network.to(device).eval()

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        order = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]))
        outputs = []
        for batch in _batches([torch.from_numpy(inputs[index]) for index in order]):
            lengths = torch.tensor([len(frames) for frames in batch], device=self._device)
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
                outputs.append(self._network(pad_sequence(batch, batch_first=True).to(self._device), lengths))
        return torch.cat(outputs).cpu().numpy()[np.argsort(order)]

    @torch.inference_mode()
    def advance(self, feats: np.ndarray, ivectors: np.ndarray, state: list[Any]) -> tuple[np.ndarray, list[Any]]:
        """The state stays on the device."""
        inputs = (torch.tensor(frames[None], device=self._device) for frames in (feats, ivectors))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            outputs, state = self._network(*inputs, state)
        return outputs[0].float().cpu().numpy(), state


def _batches(longest_first: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    while longest_first:
        size = max(1, BATCH_FRAMES // len(longest_first[0]))
        yield longest_first[:size]
        longest_first = longest_first[size:]

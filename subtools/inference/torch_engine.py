"""The engine for GPUs, which need large batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from subtools.errors import UserError
from subtools.inference.model import WEIGHTS, Model

BATCH_FRAMES = 50_000  # With the padding.
LEAST_FILL = 0.7  # The share of a batch's length that each of its inputs has.


def cuda_device(gpu: int) -> torch.device:
    if gpu >= (count := torch.cuda.device_count()):
        raise UserError(f"--gpu-id {gpu}: no such GPU; torch sees {count}")
    return torch.device("cuda", gpu)


class TorchEngine:
    def __init__(self, model: Model, device: torch.device, bf16: bool) -> None:
        self._device, self._bf16 = device, bf16
        self._network = model.untrained_network()
        weights = model.network_weights(self._network.state_dict())
        try:
            self._network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        except RuntimeError as error:
            raise UserError(f"{model.path / WEIGHTS}: the weights of another network ({error})") from None
        self._network.to(device).eval()

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The host waits once, at the end, so it pads each batch while the device works on those before."""
        order = sorted(range(len(inputs)), key=lambda index: -len(inputs[index]))
        outputs = []
        for batch in batches([inputs[index] for index in order]):
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
                outputs.append(self._network(*self._padded(batch)))
        return torch.cat(outputs).float().cpu().numpy()[np.argsort(order)]

    @torch.inference_mode()
    def advance(self, feats: np.ndarray, ivectors: np.ndarray, state: list[Any]) -> tuple[np.ndarray, list[Any]]:
        """The state stays on the device."""
        inputs = (torch.tensor(frames[None], device=self._device) for frames in (feats, ivectors))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            outputs, state = self._network(*inputs, state)
        return outputs[0].float().cpu().numpy(), state

    def _padded(self, batch: list[np.ndarray]) -> list[torch.Tensor]:
        """The frames and their lengths. numpy fills them in, since torch would start a thread on every core."""
        is_pinned = self._device.type == "cuda"
        frames = torch.empty(len(batch), *batch[0].shape, pin_memory=is_pinned)
        for row, one in zip(frames.numpy(), batch):
            row[: len(one)], row[len(one) :] = one, 0
        lengths = torch.tensor([len(one) for one in batch], pin_memory=is_pinned)
        return [tensor.to(self._device, non_blocking=True) for tensor in (frames, lengths)]


def batches(longest_first: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    while longest_first:
        longest = len(longest_first[0])
        fitting = longest_first[: max(1, BATCH_FRAMES // longest)]
        yield (batch := [frames for frames in fitting if len(frames) >= LEAST_FILL * longest])
        longest_first = longest_first[len(batch) :]

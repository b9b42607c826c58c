"""From (batch, time, dim) frames to (batch, 2 * dim) means and standard deviations, leaving out the padding."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from subtools.nn.fused import Deferred, attended_moments
from subtools.nn.layers import time_mean, without_padding

ATTENTION_DIM = 128


def statistics_pooling(frames: Tensor | Deferred, lengths: Tensor | None) -> Tensor:
    if isinstance(frames, Deferred):
        return _statistics(frames.mean(), frames.variance())
    return _moments(frames, lambda values: time_mean(values, lengths))


class AttentivePooling(nn.Module):
    """Each channel weighs the frames in its own way, knowing the plain statistics (Desplanques et al., 2020)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_frame = nn.Linear(dim, ATTENTION_DIM)
        self.from_statistics = nn.Linear(2 * dim, ATTENTION_DIM, bias=False)
        self.scores = nn.Linear(ATTENTION_DIM, dim)

    def forward(self, inputs: Tensor | Deferred, lengths: Tensor | None) -> Tensor:
        frames = inputs.written() if isinstance(inputs, Deferred) else inputs
        hidden = (self.from_frame(frames) + self.from_statistics(statistics_pooling(inputs, lengths))[:, None]).tanh()
        if isinstance(inputs, Deferred):  # The bias cancels in the softmax.
            return _statistics(*attended_moments(frames, functional.linear(hidden, self.scores.weight)))
        weights = without_padding(self.scores(hidden), lengths, -math.inf).softmax(dim=1)
        return _moments(without_padding(frames, lengths), lambda values: (weights * values).sum(dim=1, keepdim=True))


def _moments(frames: Tensor, average: Callable[[Tensor], Tensor]) -> Tensor:
    mean = average(frames)
    centred = frames - mean
    return _statistics(mean, average(centred * centred)).squeeze(1)


def _statistics(mean: Tensor, variance: Tensor) -> Tensor:
    deviation = (variance.float() + 1e-5).sqrt()
    return torch.cat([mean.float(), deviation], dim=mean.ndim - 1)


POOLINGS: dict[str, Callable[[int], Callable[[Tensor | Deferred, Tensor | None], Tensor]]] = {
    "statistics": lambda _: statistics_pooling,
    "attentive": AttentivePooling,
}

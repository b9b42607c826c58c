"""Lattice-free MMI (Povey et al., 2016) over whole utterances, as in Hadian et al. (2018).

The utterances of a batch lie one after another in (frames, outputs): utterance u has `lengths[u]` rows from
`firsts[u]`, and rows between utterances count for nothing. `times` counts from 0 to the longest length, so that
the host knows that length from a shape and never waits for the device.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from subtools.lanes import LANES
from subtools.nn.forward_backward import NEGLIGIBLE, Graphs, own_graphs, shared_graph

FLOOR = 1e-20  # For an output's share of its frame, which keeps the denominator's float32 from underflow.
SETTLING_FRAMES = 100
COMPILED_FOR = ("cpu",)


class Pass(NamedTuple):
    log_probability: Tensor  # Summed over the utterances.
    occupancies: Tensor  # (frames, outputs): its gradient with respect to the log of the emissions.


class Lfmmi:
    """The denominator is a leaky HMM: after each frame it may, with weight `leak`, forget where it was."""

    def __init__(self, denominator: Graphs, leak: float) -> None:
        self._denominator, self._leak = denominator, leak * _mean_occupancy(denominator)
        self._on_device: dict[torch.device, tuple[Graphs, Tensor]] = {}

    def __call__(
        self, outputs: Tensor, numerators: Graphs, firsts: Tensor, lengths: Tensor, times: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Minus the log-probability of the transcripts, and the numerator's occupancies, which are soft alignments."""
        # A factor common to a frame's emissions cancels between the two graphs, so softmax serves as exp.
        emissions = outputs.detach().softmax(dim=1).clamp_(min=FLOOR)
        if outputs.device.type in COMPILED_FOR:
            numerator, denominator = self._compiled(emissions, numerators, firsts, lengths)
        else:
            numerator, denominator = self._batched(emissions, numerators, firsts, lengths, times[:, None])
        gradient = denominator.occupancies.sub_(numerator.occupancies)
        slope = torch.dot(outputs.flatten(), gradient.flatten())
        loss = (denominator.log_probability - numerator.log_probability).float() + (slope - slope.detach())
        return loss, numerator.occupancies

    def _compiled(self, emissions: Tensor, numerators: Graphs, firsts: Tensor, lengths: Tensor) -> tuple[Pass, Pass]:
        """The numerator's pass and the denominator's, on the CPU."""
        own, shared = torch.zeros_like(emissions), torch.zeros_like(emissions)
        arrays, starts, sizes = emissions.numpy(), firsts.numpy(), lengths.numpy()
        graphs = Graphs(*(field.numpy() for field in numerators))
        work = [partial(own_graphs, graphs, arrays, starts, sizes, own.numpy())]
        for group in np.split(np.argsort(-sizes, kind="stable"), range(LANES, len(sizes), LANES)):
            arguments = (arrays, starts[group], sizes[group], shared.numpy())
            work.append(partial(shared_graph, self._denominator, self._leak, *arguments))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            first, *others = (map if torch.get_num_threads() == 1 else pool.map)(lambda run: run(), work)
        totals = torch.tensor([first, sum(others)], dtype=torch.float64)
        return Pass(totals[0], own), Pass(totals[1], shared)

    def _batched(
        self, emissions: Tensor, numerators: Graphs, firsts: Tensor, lengths: Tensor, times: Tensor
    ) -> tuple[Pass, Pass]:
        """The same from tensor operations alone, for any device."""
        if (device := emissions.device) not in self._on_device:
            *fields, leak = (torch.from_numpy(array).to(device) for array in (*self._denominator, self._leak))
            self._on_device[device] = Graphs(*fields), leak
        rows, left = firsts + times.minimum(lengths - 1), (lengths - times)[:, :, None]
        log_probability, occupancies = _forward_backward(numerators, None, emissions.double(), rows, left)
        shared = _forward_backward(*self._on_device[device], emissions, rows, left)
        return Pass(log_probability, occupancies.float()), shared


def _mean_occupancy(graph: Graphs) -> np.ndarray:
    """Where the graph tends to be, and so where a leak leads."""
    current, total = graph.start[0].astype(float), np.zeros(graph.start.shape[1])
    for _ in range(SETTLING_FRAMES):
        current = np.bincount(graph.destination[0], current[graph.source[0]] * graph.weight[0], len(total))
        total += (current := current / current.sum())
    return (total / SETTLING_FRAMES).astype(np.float32)


def _forward_backward(graphs: Graphs, leak: Tensor | None, emissions: Tensor, rows: Tensor, left: Tensor) -> Pass:
    """What forward_backward.py does, a frame of all utterances at a time. One graph may stand for all.

    `rows` is (time, utterance). `left` is (time, utterance, 1), and counts that frame and those after it.
    """
    source, destination, output = (field.long().expand(rows.shape[1], -1) for field in graphs[:3])
    weight, start, final = (field.to(emissions.dtype).expand(rows.shape[1], -1) for field in graphs[3:6])
    emitted, is_inside, is_last = emissions[rows], left > 0, left == 1

    alphas, totals = [start], []
    for time, now in enumerate(emitted):
        arriving = alphas[-1].gather(1, source) * weight * now.gather(1, output)
        after = torch.zeros_like(start).scatter_add_(1, destination, arriving)
        if leak is None:
            after *= graphs.distance < left[time]
        totals.append(after.sum(dim=1, keepdim=True).where(is_inside[time], 1))
        after /= totals[-1]
        after = after.where(after > NEGLIGIBLE, 0) if leak is None else after + leak
        alphas.append(after.where(is_inside[time], alphas[-1]))
    ending = (alphas[-1] * final).sum(dim=1, keepdim=True)

    occupied, beta, last_beta = torch.zeros_like(emitted), torch.zeros_like(start), final / ending
    for time in reversed(range(len(emitted))):
        beta = torch.where(is_last[time], last_beta, beta)
        beta = beta.where(alphas[time + 1] > 0, 0) if leak is None else beta + (beta * leak).sum(dim=1, keepdim=True)
        onwards = (beta / totals[time]).gather(1, destination) * weight * emitted[time].gather(1, output)
        occupied[time].scatter_add_(1, output, alphas[time].gather(1, source) * onwards)
        beta = torch.zeros_like(start).scatter_add_(1, source, onwards)
    occupancies = torch.zeros_like(emissions).index_add_(0, rows.flatten(), occupied.flatten(0, 1))
    return Pass(torch.stack([*totals, ending]).double().log().sum(), occupancies)

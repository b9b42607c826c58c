"""The forward-backward algorithm on the CPU, over graphs in which each arc takes one frame.

Everything is a probability, scaled anew at each frame, so no arc costs an exponential. `emissions` and `occupancies`
are (frames, outputs), with utterance u in the `lengths[u]` rows from `firsts[u]`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from subtools.kernels import kernel
from subtools.lanes import LANES, load, repeated, store, zero_rows

NEGLIGIBLE = 1e-250  # Of a frame's forward probability. Its inverse bounds the backward ones, which so stay finite.
NEVER = 2**30


class Graphs(NamedTuple):
    """A row for each graph, of numpy arrays or of tensors. Padding has weight 0."""

    source: Any  # (graphs, arcs)
    destination: Any
    output: Any
    weight: Any
    start: Any  # (graphs, states)
    final: Any
    distance: Any  # The fewest arcs to a final state.


def with_distances(arrays: Sequence[np.ndarray]) -> Graphs:
    """One graph, without the leading axis, from the other fields in their order."""
    source, destination, output, weight, start, final = arrays
    return Graphs(source, destination, output, weight, start, final, _distances(source, destination, final))


def stack(graphs: Sequence[Graphs]) -> Graphs:
    fields = []
    for rows in zip(*graphs):
        fields.append(padded := np.zeros((len(rows), max(map(len, rows))), rows[0].dtype))
        for target, row in zip(padded, rows):
            target[: len(row)] = row
    return Graphs(*fields)


@kernel
def _distances(source: np.ndarray, destination: np.ndarray, final: np.ndarray) -> np.ndarray:
    distance = np.empty(len(final), np.int32)
    for state in range(len(final)):
        distance[state] = 0 if final[state] > 0 else NEVER
    changed = True
    while changed:
        changed = False
        for arc in range(len(source) - 1, -1, -1):
            if distance[destination[arc]] + 1 < distance[source[arc]]:
                distance[source[arc]], changed = distance[destination[arc]] + 1, True
    return distance


@kernel
def own_graphs(
    graphs: Graphs, emissions: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, occupancies: np.ndarray
) -> float:
    """Each utterance through its own graph. Adds to the occupancies, and returns the summed log-probability.

    States from which the end is out of reach are dropped, so the paths that count are never lost to underflow.
    """
    log_probability = 0.0
    for utt in range(len(lengths)):
        source, destination = graphs.source[utt].view(np.uint32), graphs.destination[utt].view(np.uint32)
        output, weight, distance = graphs.output[utt].view(np.uint32), graphs.weight[utt], graphs.distance[utt]
        length, arcs, states = lengths[utt], len(weight), len(distance)
        while arcs and weight[arcs - 1] == 0:
            arcs -= 1
        alphas, scales = np.zeros((length + 1, states)), np.empty(length)
        for state in range(states):
            alphas[0, state] = graphs.start[utt, state]
        for time in range(length):
            before, after, emitted = alphas[time], alphas[time + 1], emissions[firsts[utt] + time]
            for arc in range(arcs):
                after[destination[arc]] += before[source[arc]] * weight[arc] * emitted[output[arc]]
            total = 0.0
            for state in range(states):
                after[state] = after[state] if distance[state] < length - time else 0.0
                total += after[state]
            scales[time] = scale = 1 / total
            log_probability += np.log(total)
            for state in range(states):
                after[state] = after[state] * scale if after[state] * scale > NEGLIGIBLE else 0.0

        later, earlier, total = np.empty(states), np.empty(states), 0.0
        for state in range(states):
            total += alphas[length, state] * graphs.final[utt, state]
        for state in range(states):
            earlier[state] = graphs.final[utt, state] / total
        log_probability += np.log(total)
        for time in range(length - 1, -1, -1):
            before, after = alphas[time], alphas[time + 1]
            emitted, occupied = emissions[firsts[utt] + time], occupancies[firsts[utt] + time]
            for state in range(states):
                later[state] = earlier[state] * scales[time] if after[state] > 0 else 0.0
                earlier[state] = 0
            for arc in range(arcs):
                onwards = later[destination[arc]] * weight[arc] * emitted[output[arc]]
                earlier[source[arc]] += onwards
                occupied[output[arc]] += before[source[arc]] * onwards
    return log_probability


@kernel
def shared_graph(
    graph: Graphs,
    leak: np.ndarray,
    emissions: np.ndarray,
    firsts: np.ndarray,
    lengths: np.ndarray,
    occupancies: np.ndarray,
) -> float:
    """Up to LANES utterances side by side through one graph. Sets the occupancies; returns the summed log-probability.

    After each frame, any state may also jump to state s, with weight `leak[s]`.
    """
    source, destination, output, weight = graph.source[0], graph.destination[0], graph.output[0], graph.weight[0]
    longest, states, outputs = lengths.max(), len(leak), emissions.shape[1]
    alphas = zero_rows((longest + 1) * states).reshape(longest + 1, states, LANES)
    emitted = zero_rows(longest * outputs).reshape(longest, outputs, LANES)
    scales, totals = zero_rows(longest), zero_rows(1)[0]
    later, earlier, occupied = zero_rows(states), zero_rows(states), zero_rows(outputs)
    for state in range(states):
        store(alphas, (0, state), repeated(graph.start[0, state]))
    log_probability = 0.0
    for time in range(longest):
        before, after, now = alphas[time], alphas[time + 1], emitted[time]
        for lane in range(len(lengths)):
            frame = emissions[firsts[lane] + min(time, lengths[lane] - 1)]
            for column in range(outputs):
                now[column, lane] = frame[column]
        for arc in range(len(weight)):
            arriving = load(before, source[arc]) * weight[arc]
            store(after, destination[arc], load(after, destination[arc]) + arriving * load(now, output[arc]))
        total = repeated(0)
        for state in range(states):
            total += load(after, state)
        store(totals, 0, total)
        for lane in range(len(lengths)):
            scales[time, lane] = 1 / totals[lane]
            log_probability += np.log(totals[lane]) if time < lengths[lane] else 0
        for state in range(states):
            store(after, state, load(after, state) * load(scales, time) + leak[state])

    for time in range(longest - 1, -1, -1):
        before, after, now = alphas[time], alphas[time + 1], emitted[time]
        for lane in range(len(lengths)):
            if time == lengths[lane] - 1:
                ending = 0.0
                for state in range(states):
                    ending += after[state, lane] * graph.final[0, state]
                for state in range(states):
                    earlier[state, lane] = graph.final[0, state] / ending
                log_probability += np.log(ending)
        total = repeated(0)
        for state in range(states):
            total += load(earlier, state) * leak[state]
        for state in range(states):
            store(later, state, (load(earlier, state) + total) * load(scales, time))
        earlier[:] = occupied[:] = 0
        for arc in range(len(weight)):
            onwards, state, column = load(later, destination[arc]) * weight[arc], source[arc], output[arc]
            store(earlier, state, load(earlier, state) + onwards * load(now, column))
            store(occupied, column, load(occupied, column) + onwards * load(before, state))
        for lane in range(len(lengths)):
            if time < lengths[lane]:
                frame, target = emissions[firsts[lane] + time], occupancies[firsts[lane] + time]
                for column in range(outputs):
                    target[column] = occupied[column, lane] * frame[column]
    return log_probability

"""Kaldi's transition model, which says what the network's outputs stand for."""

from typing import NamedTuple

import numpy as np

from subtools.data.objects import ObjectReader, TextReader
from subtools.errors import UserError

MOST_TRANSITIONS = 10_000_000

Hmm = list[list[int]]  # For each state, the states that it leads to.


class Transitions(NamedTuple):
    outputs: np.ndarray  # For each transition-id. Id 0 is epsilon, and has -1.
    phones: dict[int, set[tuple[int, int]]]  # In each context, the outputs for a first frame and for further ones.


def read_transitions(reader: ObjectReader) -> Transitions:
    """What follows <TransitionModel>."""
    reader.expect("<Topology>")
    topology = _text_topology(reader) if isinstance(reader, TextReader) else _binary_topology(reader)
    if (kind := reader.token()) not in ("<Tuples>", "<Triples>"):
        raise UserError(f"expected <Tuples> or <Triples>, found {kind[:24]!a}")
    outputs, phones = [-1], dict[int, set[tuple[int, int]]]()
    for _ in range(reader.integer()):
        phone, state, onward = reader.integer(), reader.integer(), reader.integer()
        staying = reader.integer() if kind == "<Tuples>" else onward
        if not 0 <= state < len(topology.get(phone, ())) or min(onward, staying) < 0:
            raise UserError(f"the transition model is damaged at phone {phone}, state {state}")
        outputs += [staying if destination == state else onward for destination in topology[phone][state]]
        phones.setdefault(phone, set()).add((onward, staying))
        if len(outputs) > MOST_TRANSITIONS:
            raise UserError(f"the transition model has over {MOST_TRANSITIONS:,} transitions")
    reader.expect(kind.replace("<", "</"), "<LogProbs>")
    if (count := len(reader.vector())) != len(outputs):
        raise UserError(f"the transition model has {len(outputs) - 1} transitions, but {count - 1} probabilities")
    reader.expect("</LogProbs>", "</TransitionModel>")
    return Transitions(np.array(outputs, np.int32), phones)


def _binary_topology(reader: ObjectReader) -> dict[int, Hmm]:
    def state() -> list[int]:
        for _ in range(classes):
            reader.integer()
        return [destination for destination, _ in ((reader.integer(), reader.real()) for _ in range(reader.integer()))]

    reader.integers()
    entry_of, count, classes = reader.integers(), reader.integer(), 1
    if count == -1:  # Marks a chain topology, whose self-loops have outputs of their own.
        count, classes = reader.integer(), 2
    entries = [[state() for _ in range(reader.integer())] for _ in range(count)]
    reader.expect("</Topology>")
    return {phone: entries[entry] for phone, entry in enumerate(entry_of.tolist()) if 0 <= entry < len(entries)}


def _text_topology(reader: ObjectReader) -> dict[int, Hmm]:
    topology: dict[int, Hmm] = {}
    hmm: Hmm = []
    while (token := reader.token()) != "</Topology>":
        if token == "<ForPhones>":
            hmm = []
            topology |= {int(word): hmm for word in iter(reader.token, "</ForPhones>") if word.isdecimal()}
        elif token == "<State>":
            hmm.append([])
        elif token == "<Transition>" and hmm:
            hmm[-1].append(reader.integer())
    return topology

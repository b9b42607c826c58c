import itertools
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from subtools.nn import lfmmi
from subtools.nn.forward_backward import Graphs, stack, with_distances
from subtools.nn.lfmmi import Lfmmi

OUTPUTS = 4
METHODS = [("compiled", "cpu"), ("batched", "cpu"), *[("batched", "cuda")] * torch.cuda.is_available()]


def graph(arcs, weight, final):
    source, destination, output = np.array(arcs, np.int32).T.copy()
    start = np.eye(len(final), dtype=np.float32)[0]
    return with_distances([source, destination, output, np.float32(weight), start, np.float32(final)])


def random_graph(rng, states):
    """Every state has a loop and a way on to the last, which is final. Other arcs go anywhere."""
    pairs = [(state, min(state + ahead, states - 1)) for state in range(states) for ahead in (0, 1)]
    arcs = [(*pair, rng.integers(OUTPUTS)) for pair in [*pairs, *rng.integers(states, size=(2, 2))]]
    final = rng.uniform(0.1, 1, states) * np.append(rng.random(states - 1) < 0.3, 1)
    return graph(arcs, rng.uniform(0.1, 1, len(arcs)), final)


def every_path(graph, logits, leak=None):
    """The log of the sum over all sequences of arcs, one by one. A leak joins arcs that do not meet."""
    paths = np.array(list(itertools.product(range(len(graph.source)), repeat=len(logits))))
    links = np.eye(len(graph.final)) + (0 if leak is None else leak)
    weights = graph.start[graph.source[paths[:, 0]]] * graph.weight[paths].astype(float).prod(axis=1)
    weights *= links[graph.destination[paths[:, :-1]], graph.source[paths[:, 1:]]].prod(axis=1)
    weights *= (links @ graph.final)[graph.destination[paths[:, -1]]]
    emitted = logits[torch.arange(len(logits)), graph.output[paths]].sum(dim=1)
    return (torch.from_numpy(weights).log() + emitted).logsumexp(dim=0)


def evaluate(objective, method, device, logits, numerators, firsts, lengths):
    logits = logits.detach().float().to(device).requires_grad_()
    tensors = [
        torch.as_tensor(array, device=device) for array in (*stack(numerators), firsts, lengths, range(max(lengths)))
    ]
    with patch.object(lfmmi, "COMPILED_FOR", ["cpu"] * (method == "compiled")):
        loss, alignments = objective(logits, Graphs(*tensors[:-3]), *tensors[-3:])
    loss.backward()
    return loss.detach().cpu().double(), logits.grad.cpu().double(), alignments.cpu()


@pytest.mark.parametrize(("method", "device"), METHODS)
@settings(max_examples=15)
@given(seed=st.integers(0, 99), count=st.sampled_from([1, 3, 19]), leak=st.sampled_from([1e-5, 0.1]))
def test_loss_and_gradient_equal_brute_force(method, device, seed, count, leak):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 5, count)
    firsts = (lengths + 2).cumsum() - lengths - 1
    denominator, numerators = random_graph(rng, 3), [random_graph(rng, rng.integers(1, min(n + 2, 4))) for n in lengths]
    logits = torch.tensor(rng.normal(0, 3, (firsts[-1] + 6, OUTPUTS)), requires_grad=True)
    jumps = leak * lfmmi._mean_occupancy(stack([denominator]))
    expected = sum(
        every_path(denominator, logits[first : first + length], jumps) - every_path(own, logits[first : first + length])
        for own, first, length in zip(numerators, firsts, lengths)
    )
    expected.backward()
    objective = Lfmmi(stack([denominator]), leak)
    loss, gradient, alignments = evaluate(objective, method, device, logits, numerators, firsts, lengths)
    assert_close(loss, expected.detach(), atol=1e-4, rtol=1e-5)
    assert_close(gradient, logits.grad, atol=1e-5, rtol=0)
    assert alignments.sum().item() == pytest.approx(lengths.sum(), rel=1e-5)


@pytest.mark.parametrize(("method", "device"), METHODS)
def test_a_long_transcript_that_the_network_is_sure_is_wrong(method, device):
    """Staying in the first state is e^40 times as likely a frame as moving on, and yet 300 moves must be made."""
    states, length = 301, 400
    arcs = [(0, 0, 0)] + [(state, state + 1, 1) for state in range(states - 1)] + [(states - 1, states - 1, 2)]
    numerator = graph(arcs, np.ones(len(arcs)), np.arange(states) == states - 1)
    anything = graph([(0, 0, output) for output in range(OUTPUTS)], np.ones(OUTPUTS), [1])
    logits = torch.tensor([20.0, -20, -20, -20]).repeat(length, 1)
    objective = Lfmmi(stack([anything]), 1e-5)
    loss, gradient, alignments = evaluate(objective, method, device, logits, [numerator], [0], [length])
    assert loss.item() == pytest.approx(300 * 40, rel=1e-5)
    assert_close(alignments.sum(dim=0), torch.tensor([100.0, 300, 0, 0]))
    assert gradient.isfinite().all()


def test_threads_change_nothing():
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 40, 40)
    numerators, denominator = [random_graph(rng, 4) for _ in lengths], stack([random_graph(rng, 9)])
    arguments = (torch.randn(lengths.sum(), OUTPUTS), numerators, lengths.cumsum() - lengths, lengths)
    before, results = torch.get_num_threads(), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        results.append(evaluate(Lfmmi(denominator, 0.1), "compiled", "cpu", *arguments))
    torch.set_num_threads(before)
    assert_close(*results, atol=1e-6, rtol=1e-5)

"""Kaldi's x-vector network, up to its embedding, as the config and weights of ours."""

import numpy as np

from subtools.errors import UserError
from subtools.nn.config import XvectorConfig
from subtools.nnet3.descriptors import Descriptor, integer, show
from subtools.nnet3.nnet import AFFINE, EXTRACTION, NORM, POOLING, RELU, SUPPORTED, Component, Nnet
from subtools.nnet3.tdnnf import Weights
from subtools.nnet3.walk import Walk

EPSILON = 1e-5  # Of our batch norms.
MOST_CONTEXT, LONGEST_PIECE = 1000, 100_000  # Frames. They bound the memory.


def convert_xvector(nnet: Nnet) -> tuple[XvectorConfig, Weights, int]:
    """Also returns the frames that the pooling covers."""
    walk = Walk(nnet)
    if walk.next_is("LogSoftmax"):  # The network as trained. The embedding is the first layer after the pooling.
        walk.take("LogSoftmax")
        embedding = walk.take(*AFFINE)
        while walk.next_is(NORM):
            _, _, embedding = walk.take(NORM), walk.take(RELU), walk.take(*AFFINE)
    else:
        embedding = walk.take(*AFFINE)
    match walk.at:
        case ("Round", inner, "1"):
            walk.at = walk.resolved(inner)
    pooling, extraction = walk.take(POOLING), walk.take(EXTRACTION)
    if (pooling["LeftContext"], pooling["InputPeriod"], extraction["InputPeriod"]) != (0, 1, 1):
        raise pooling.fault("it must take every frame from the first on, as mean+stddev(0:1:1:N) does")

    found: list[tuple[Component, Component, range]] = []
    while walk.at != "input" or not found:
        norm, _, affine = walk.take(NORM), walk.take(RELU), walk.take(*AFFINE)
        found.append((affine, norm, _offsets(walk, affine)))
    weights: Weights = {}
    layers, dim = [], nnet.inputs["input"]
    for index, (affine, norm, offsets) in enumerate(reversed(found)):
        matrix, bias = affine.affine(None, len(offsets) * dim)
        mean, factor = norm.norm(dim := len(matrix))
        variance = norm["StatsVar"].clip(0)
        layers.append({"dim": dim, "kernel": len(offsets), "dilation": offsets.step})
        values = {
            "affine.weight": matrix, "affine.bias": bias, "norm.running_mean": mean, "norm.running_var": variance,
            "norm.weight": factor * np.sqrt(variance + EPSILON), "norm.bias": np.zeros(dim),
        }  # fmt: skip
        weights |= {f"layers.{index}.{name}": value for name, value in values.items()}
    if embedding.matrix.shape[1] != 2 * dim:
        raise pooling.fault("it must give the mean and the standard deviation, and nothing else")
    weights["embedding.weight"], weights["embedding.bias"] = embedding.affine(None, 2 * dim)
    config = XvectorConfig.parse({"layers": layers, "embedding_dim": len(embedding.matrix)}, "the network")
    if config.context >= (limit := min(pooling["RightContext"], MOST_CONTEXT)):
        raise pooling.fault(f"the layers before it cover {config.context} frames, and must stay under {limit}")
    return config, weights, min(pooling["RightContext"], LONGEST_PIECE)


def _offsets(walk: Walk, affine: Component) -> range:
    """The times at which a layer takes its input. The walk moves on to that input."""

    def tap(part: Descriptor) -> tuple[Descriptor, int]:
        match part:
            case ("Offset", source, shift):
                return walk.resolved(source), integer(shift)
        return walk.resolved(part), 0

    parts = walk.at[1:] if walk.at[:1] == ("Append",) and walk.at[1:] else [walk.at]
    sources, times = zip(*map(tap, parts))
    offsets = range(times[0], times[-1] + 1, max(times[1] - times[0], 1) if times[1:] else 1)
    if len(set(sources)) > 1 or len(offsets) != len(times) or tuple(offsets) != times:
        raise UserError(f"{affine.name} takes {show(walk.at)}, not evenly spaced frames of one layer; {SUPPORTED}")
    walk.at = sources[0]
    return offsets

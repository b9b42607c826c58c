"""Kaldi's chain TDNN-F as the config and weights of ours."""

from typing import NamedTuple

import numpy as np

from subtools.errors import UserError
from subtools.nn.config import TdnnfConfig
from subtools.nnet3.descriptors import real, show
from subtools.nnet3.inputs import fold
from subtools.nnet3.nnet import AFFINE, LINEAR, NORM, RELU, TDNN, Component, Nnet
from subtools.nnet3.walk import Walk

EPSILON = 1e-3  # Of our batch norms, and of Kaldi's by default.

Weights = dict[str, np.ndarray]


class Layer(NamedTuple):
    linear: Component
    affine: Component
    norm: Component
    bypass: float


def convert_tdnnf(nnet: Nnet, mean: np.ndarray, deviation: np.ndarray) -> tuple[TdnnfConfig, Weights]:
    """The features' mean and deviation change no output. They only put the first layer's inputs on one scale."""
    walk = Walk(nnet)
    last, narrow_norm, narrow = walk.take(*AFFINE), walk.take(NORM), walk.take(LINEAR)
    wide_norm, _, wide, prefinal = walk.take(NORM), walk.take(RELU), walk.take(*AFFINE), walk.take(LINEAR)
    layers, first_norm = _factorised_layers(walk)
    first = fold(nnet, walk.at)
    shape = {
        "input_frames": first.frames.shape[1],
        "dim": (dim := len(first.bias)),
        "bottleneck": (bottleneck := len(layers[0].linear.matrix)),
        "strides": [_stride(layer) for layer in layers],
        "prefinal": (small := len(prefinal.matrix)),
        "bypass": layers[0].bypass,
    }
    config = TdnnfConfig.parse(shape, f"the layers {layers[0].linear.name} to {prefinal.name}")

    weights = {
        "input_norm.batch.running_mean": mean,
        "input_norm.batch.running_var": deviation**2 - EPSILON,
        "first.affine.weight": np.hstack([(first.frames * deviation).reshape(dim, -1), first.ivector]),
        "first.affine.bias": first.bias + first.frames.sum(axis=1) @ mean,
        "prefinal.weight": prefinal.affine(small, dim)[0],
        "output.1.weight": narrow.affine(small, dim)[0],
    }
    weights |= _norm("first.norm", first_norm, dim) | _norm("output.2", narrow_norm, small)
    weights |= _affine("output.0.affine", wide, dim, small) | _norm("output.0.norm", wide_norm, dim)
    weights |= _affine("output.3", last, None, small)
    for index, (layer, stride) in enumerate(zip(layers, config.strides)):
        taps = 2 if stride else 1
        weights[f"layers.{index}.linear.weight"], bias = layer.linear.affine(bottleneck, taps * dim)
        if bias.any():
            raise layer.linear.fault("a bottleneck with a bias is not supported")
        if layer.bypass != config.bypass:
            raise layer.affine.fault(f"its bypass scale is {layer.bypass:g}, but the first layer's {config.bypass:g}")
        weights |= _affine(f"layers.{index}.dense.affine", layer.affine, dim, taps * bottleneck)
        weights |= _norm(f"layers.{index}.dense.norm", layer.norm, dim)
    if len(nnet.priors):  # Chain models have none, but where there are some, Kaldi's decoders divide by them.
        if len(nnet.priors) != len(last.matrix) or nnet.priors.min() <= 0:
            raise last.fault("the priors do not fit its outputs")
        weights["output.3.bias"] = weights["output.3.bias"] - np.log(nnet.priors)
    return config, weights


def _factorised_layers(walk: Walk) -> tuple[list[Layer], Component]:
    """In their order, and the batch norm of the plain layer before them. The walk ends before that layer's ReLU."""
    layers: list[Layer] = []
    while True:
        scale, passed = 0.0, None
        match walk.at:
            case ("Sum", ("Scale", factor, passed), main):
                scale, walk.at = real(factor), walk.resolved(main)
            case ("Sum", passed, main):
                scale, walk.at = 1.0, walk.resolved(main)
        norm, _ = walk.take(NORM), walk.take(RELU)
        if layers and passed is None and not walk.next_is(TDNN):
            return layers[::-1], norm
        affine, linear = walk.take(TDNN), walk.take(TDNN)
        if passed is not None and walk.resolved(passed) != walk.at:
            raise UserError(f"the bypass around {affine.name} starts at {show(passed)}, not at that layer's input")
        layers.append(Layer(linear, affine, norm, scale))


def _stride(layer: Layer) -> int:
    before, after = layer.linear["TimeOffsets"].tolist(), layer.affine["TimeOffsets"].tolist()
    stride = max(after, default=0)
    if (before, after) != (([-stride, 0], [0, stride]) if stride else ([0], [0])):
        raise layer.affine.fault(f"the time offsets are {before[:9]} and {after[:9]}, not -s, 0 and then 0, s")
    return stride


def _affine(name: str, component: Component, rows: int | None, columns: int) -> Weights:
    return dict(zip((f"{name}.weight", f"{name}.bias"), component.affine(rows, columns)))


def _norm(name: str, component: Component, dim: int) -> Weights:
    mean, factor = component.norm(dim)
    return {f"{name}.batch.running_mean": mean, f"{name}.batch.running_var": factor**-2 - EPSILON}

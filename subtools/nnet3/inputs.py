"""Folding all that comes before the first ReLU (LDA, IDCT, batch norm, deltas, splicing) into one affine layer."""

from typing import NamedTuple

import numpy as np

from subtools.errors import UserError
from subtools.nnet3.descriptors import Descriptor, integer, real, show
from subtools.nnet3.nnet import AFFINE, IDENTITY, LINEAR, NORM, SUPPORTED, Nnet

REACH = 15  # Frames to either side.
MOST_VALUES, MOST_STEPS = 15_000_000, 300  # Bound the work, however the nodes refer to each other.


class Folded(NamedTuple):
    frames: np.ndarray  # (outputs, an odd number of frames, feature dim)
    ivector: np.ndarray  # (outputs, i-vector dim)
    bias: np.ndarray


def fold(nnet: Nnet, descriptor: Descriptor) -> Folded:
    folder = _Folder(nnet)
    matrix = folder.evaluate(descriptor, 0)
    frames = matrix[:, : folder.spliced].reshape(len(matrix), 2 * REACH + 1, -1)
    side = max(folder.furthest, 1)
    return Folded(frames[:, REACH - side : REACH + side + 1], matrix[:, folder.spliced : -1], matrix[:, -1])


class _Folder:
    """Each value is a matrix, to be applied to the spliced frames, the i-vector and a 1."""

    def __init__(self, nnet: Nnet) -> None:
        self._nnet, self._steps, self._values, self.furthest = nnet, 0, 0, 0
        self.spliced = (2 * REACH + 1) * nnet.inputs["input"]
        self._width = self.spliced + nnet.inputs.get("ivector", 0) + 1

    def evaluate(self, descriptor: Descriptor, time: int | None) -> np.ndarray:
        """`time` counts from the output's frame, and is None under ReplaceIndex."""
        self._steps += 1
        self._spend(0, descriptor)
        match descriptor:
            case "input" if time is not None and abs(time) <= REACH:
                self.furthest, dim = max(self.furthest, abs(time)), self._nnet.inputs["input"]
                return np.eye(self._spend(dim, descriptor), self._width, (REACH + time) * dim)
            case "ivector" if "ivector" in self._nnet.inputs:
                return np.eye(self._spend(self._nnet.inputs["ivector"], descriptor), self._width, self.spliced)
            case str(name) if name in self._nnet.nodes and name not in self._nnet.inputs:
                return self._node(name, time)
            case ("Append", *parts) if parts:
                return np.vstack([self.evaluate(part, time) for part in parts])
            case ("Offset", inner, shift) if time is not None:
                return self.evaluate(inner, time + integer(shift))
            case ("ReplaceIndex", inner, "t", "0"):
                return self.evaluate(inner, None)
            case ("Scale", factor, inner):
                return real(factor) * self.evaluate(inner, time)
            case ("DimRange", inner, first, count):
                return self.evaluate(inner, time)[integer(first) :][: integer(count)]
            case ("Sum", left, right):
                if (total := self.evaluate(left, time)).shape == (term := self.evaluate(right, time)).shape:
                    return total + term
        raise UserError(f"{show(descriptor)} is not supported among the input layers; {SUPPORTED}")

    def _node(self, name: str, time: int | None) -> np.ndarray:
        source, component = self._nnet.nodes[name]
        if not component or component.kind in IDENTITY:
            return self.evaluate(source, time)
        if component.kind not in (*AFFINE, LINEAR, NORM):
            raise component.fault(f"it stands before the first layer, where only affine ones can; {SUPPORTED}")
        value = self.evaluate(source, time)
        if component.kind == NORM:
            mean, factor = component.norm(len(value))
            value[:, -1] -= mean
            return value * factor[:, None]
        matrix, bias = component.affine(None, len(value))
        self._spend(len(matrix), name)
        value = matrix @ value
        value[:, -1] += bias
        return value

    def _spend(self, rows: int, descriptor: Descriptor) -> int:
        self._values += rows * self._width
        if self._steps > MOST_STEPS or self._values > MOST_VALUES:
            raise UserError(f"the input layers are recurrent or too large, at {show(descriptor)}")
        return rows

"""An nnet3 file as it stands: a graph of nodes, the components that they apply, and perhaps a transition model."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from subtools.data.objects import ObjectReader, open_object
from subtools.errors import UserError, located
from subtools.files import read_text
from subtools.nnet3 import descriptors
from subtools.nnet3.descriptors import Descriptor
from subtools.nnet3.transitions import Transitions, read_transitions

# Kinds of component, by Kaldi's names less the word Component.
AFFINE = ("NaturalGradientAffine", "Affine", "FixedAffine")
LINEAR, TDNN, RELU, NORM = "Linear", "Tdnn", "RectifiedLinear", "BatchNorm"
EXTRACTION, POOLING = "StatisticsExtraction", "StatisticsPooling"
IDENTITY = ("NoOp", "GeneralDropout", "SpecAugmentTimeMask")  # Outside training.
KNOWN = (*AFFINE, LINEAR, TDNN, RELU, NORM, EXTRACTION, POOLING, *IDENTITY, "LogSoftmax")
SUPPORTED = "only chain TDNN-F models and x-vector networks can be imported"

# The fields that matter outside training, and the reader's method for each.
FIELDS = {
    "LinearParams": "matrix", "Params": "matrix", "BiasParams": "vector", "TimeOffsets": "integers",
    "StatsMean": "vector", "StatsVar": "vector", "Count": "real", "Epsilon": "real", "TargetRms": "real",
    "InputPeriod": "integer", "OutputPeriod": "integer", "LeftContext": "integer", "RightContext": "integer",
}  # fmt: skip


@dataclass(frozen=True)
class Component:
    name: str
    kind: str
    fields: dict[str, Any]

    def __getitem__(self, field: str) -> Any:
        if field not in self.fields:
            raise self.fault(f"it has no <{field}>")
        return self.fields[field]

    def fault(self, what: str) -> UserError:
        return UserError(f"component {self.name} ({self.kind}Component): {what}")

    @property
    def matrix(self) -> np.ndarray:
        return self["Params" if self.kind == LINEAR else "LinearParams"]

    def affine(self, rows: int | None, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The matrix, which must have this shape, and the bias, or zeros."""
        matrix, bias = self.matrix, self.fields.get("BiasParams", ())
        if not matrix.size or matrix.shape != (rows or len(matrix), columns) or len(bias) not in (0, len(matrix)):
            found = f"its matrix is {len(matrix)} x {matrix.shape[1]} and its bias has {len(bias)} values"
            raise self.fault(f"{found}, where the other layers call for {rows or len(matrix)} x {columns}")
        return matrix, bias if len(bias) else np.zeros(len(matrix))

    def norm(self, dim: int) -> tuple[np.ndarray, np.ndarray]:
        """A batch norm's mean, and the factor that follows its subtraction."""
        if not (self["Count"] > 0 and self["Epsilon"] > 0 and self["TargetRms"] > 0):
            raise self.fault("it has no statistics; was the network trained?")
        if not len(self["StatsMean"]) == len(self["StatsVar"]) == dim:
            raise self.fault(f"it has statistics for {len(self['StatsMean'])} dimensions, but its input has {dim}")
        return self["StatsMean"], self["TargetRms"] / np.sqrt(self["StatsVar"].astype(float).clip(0) + self["Epsilon"])


class Node(NamedTuple):
    input: Descriptor
    component: Component | None  # Without one, the node is its input.


@dataclass(frozen=True)
class Nnet:
    inputs: dict[str, int]  # Their dimensions.
    nodes: dict[str, Node]
    components: dict[str, Component]
    transitions: Transitions | None  # A .mdl file has these two, and a .raw file does not.
    priors: np.ndarray

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_object(path) as reader:
            token, transitions, priors = reader.token(), None, np.zeros(0)
            if token == "<TransitionModel>":
                transitions, token = read_transitions(reader), reader.token()
            if token != "<Nnet3>":
                raise UserError(f"not an nnet3 model: expected <Nnet3>, found {token[:24]!a}")
            reader.line()
            lines = list(iter(reader.line, ""))
            reader.expect("<NumComponents>")
            components = [_read_component(reader) for _ in range(reader.integer())]
            reader.expect("</Nnet3>")
            if transitions is not None:
                while reader.token() != "<Priors>":
                    reader.skip_values()
                priors = reader.vector()
            nnet = cls({}, {}, {component.name: component for component in components}, transitions, priors)
            for line in lines:
                nnet._define(line)
        return nnet

    def edit(self, config: Path) -> None:
        """Define nodes anew, as `nnet3-copy --nnet-config` does."""
        lines = [line.partition("#")[0] for line in read_text(config).split("\n")]
        with located(config):
            for line in filter(str.strip, lines):
                self._define(line)

    def _define(self, line: str) -> None:
        kind, *pairs = re.split(r"\s([a-z-]++)=", line)
        values = {key: value.strip() for key, value in zip(pairs[::2], pairs[1::2])}
        match kind.strip(), values:
            case "input-node", {"name": name, "dim": dim}:
                self.inputs[name] = descriptors.integer(dim)
            case "output-node", {"name": name, "input": source}:
                self.nodes[name] = Node(descriptors.parse(source), None)
            case "component-node", {"name": name, "input": source, "component": used} if used in self.components:
                self.nodes[name] = Node(descriptors.parse(source), self.components[used])
            case "dim-range-node", {"name": name, "input-node": source, "dim-offset": first, "dim": dim}:
                self.nodes[name] = Node(("DimRange", source, first, dim), None)
            case _:
                raise UserError(f"cannot read the line {line[:80]!a}")


def _read_component(reader: ObjectReader) -> Component:
    reader.expect("<ComponentName>")
    name, kind = reader.token(), reader.token().strip("<>")
    if not (name + kind).isprintable():
        raise UserError(f"damaged: expected a component's name and type, found {f'{name} {kind}'[:40]!a}")
    component = Component(name, kind.removesuffix("Component"), {})
    if component.kind not in KNOWN:
        raise component.fault(f"this type is not supported; {SUPPORTED}")
    with located(f"component {name}"):
        while (field := reader.token().strip("</>")) != kind:
            if field in FIELDS:
                component.fields[field] = getattr(reader, FIELDS[field])()
            elif field == "ComponentName":
                raise UserError("damaged: it has no closing token")
            else:
                reader.skip_values()
    return component

"""Networks in the shapes of Kaldi's recipes, with random weights and batch-norm statistics, made by its binaries."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

AFFINE = "NaturalGradientAffine"


class Config:
    """The lines that Kaldi's xconfig_to_configs.py would write."""

    def __init__(self, features: int, ivector: int = 0) -> None:
        self.lines = [f"input-node name=ivector dim={ivector}"] * bool(ivector)
        self.lines.append(f"input-node name=input dim={features}")
        self.last, self.dim = "input", features

    def add(self, name: str, kind: str, options: str = "", source: str | None = None) -> str:
        """A component that keeps the dimension, unless `options` are given. It takes the last one's output."""
        self.lines.append(f"component name={name} type={kind}Component {options or f'dim={self.dim}'}")
        self.lines.append(f"component-node name={name} component={name} input={source or self.last}")
        self.last = name
        return name

    def affine(self, name: str, dim: int, kind: str = AFFINE, options: str = "", source: str | None = None) -> None:
        self.add(name, kind, f"input-dim={self.dim} output-dim={dim} {options}", source)
        self.dim = dim

    def dense(self, name: str, dim: int, kind: str = AFFINE, options: str = "", source: str | None = None) -> None:
        self.affine(f"{name}.affine", dim, kind, options, source)
        self.add(f"{name}.relu", "RectifiedLinear")
        self.add(f"{name}.batchnorm", "BatchNorm")

    def splice(self, offsets: Sequence[int], ivector: int = 0) -> str:
        parts = [f"Offset({self.last}, {offset})" if offset else self.last for offset in offsets]
        self.dim = len(offsets) * self.dim + ivector
        return f"Append({', '.join(parts + ['ReplaceIndex(ivector, t, 0)'] * bool(ivector))})"

    def output(self, name: str) -> None:
        self.lines.append(f"output-node name={name} input={self.last} objective=linear")

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def tdnnf(
    inputs: str = "lda", features: int = 40, ivector: int = 100, dim: int = 1024, bottleneck: int = 128,
    strides: Sequence[int] = (1, 1, 1, 0, *[3] * 8), prefinal: int = 192, outputs: int = 3000, bypass: float = 0.66,
) -> str:  # fmt: skip
    """`inputs` is lda as in LibriSpeech's recipe 1d, idct or delta as in Mini LibriSpeech's 1i and 1j, or plain."""
    config = Config(features, ivector)
    if inputs in ("idct", "delta"):
        config.affine("idct", features, "FixedAffine")
        config.add("batchnorm0", "BatchNorm")
        config.add("freq-mask", "GeneralDropout", f"dim={features} specaugment-max-proportion=0.5")
        config.add("time-mask", "SpecAugmentTimeMask")
    if inputs == "delta":
        for copy in ("copy1", "copy2"):
            config.lines.append(f"dim-range-node name={copy} input-node=time-mask dim={features} dim-offset=0")
        first = "Sum(Offset(Scale(-1, copy1), -1), Offset(time-mask, 1))"
        second = "Sum(Offset(time-mask, -2), Offset(time-mask, 2), Scale(-2, copy2))"
        config.dim *= 3
        config.add("deltas", "NoOp", source=f"Append(time-mask, {first}, {second})")
        config.add("delta", "BatchNorm")
        config.dim += ivector
        config.add("input2", "NoOp", source="Append(delta, Scale(0.4, ReplaceIndex(ivector, t, 0)))" * bool(ivector))
    elif inputs != "plain":
        source = config.splice([-1, 0, 1], ivector)
        config.affine("lda", config.dim, "FixedAffine", source=source)
    config.dense("tdnn1", dim)
    for number, stride in enumerate(strides, 2):
        before, name = config.last, f"tdnnf{number}"
        back, ahead = (f"time-offsets={-stride},0", f"time-offsets=0,{stride}") if stride else ["time-offsets=0"] * 2
        config.affine(f"{name}.linear", bottleneck, "Tdnn", f"{back} use-bias=false orthonormal-constraint=-1")
        config.dense(name, dim, "Tdnn", ahead)
        config.add(f"{name}.dropout", "GeneralDropout", f"dim={dim} dropout-proportion=0.1 continuous=true")
        if bypass:
            config.add(f"{name}.noop", "NoOp", source=f"Sum(Scale({bypass}, {before}), {config.last})")
    config.affine("prefinal-l", prefinal, "Linear")
    for branch, name in (("chain", "output"), ("xent", "output-xent")):
        config.last, config.dim = "prefinal-l", prefinal
        config.dense(f"prefinal-{branch}", dim)
        config.affine(f"prefinal-{branch}.linear", prefinal, "Linear")
        config.add(f"prefinal-{branch}.batchnorm2", "BatchNorm")
        config.affine(f"{name}.affine", outputs)
        if branch == "xent":
            config.add(f"{name}.log-softmax", "LogSoftmax")
        config.output(name)
    return config.text()


def xvector(features: int = 30, dim: int = 512, pooled: int = 1500, window: int = 10000) -> str:
    """As in the VoxCeleb and SRE16 recipes."""
    config = Config(features)
    for number, offsets in enumerate([range(-2, 3), (-2, 0, 2), (-3, 0, 3), (0,), (0,)], 1):
        config.dense(f"tdnn{number}", pooled if number == 5 else dim, source=config.splice(offsets))
    config.add("extraction", "StatisticsExtraction", f"input-dim={pooled} include-variance=true")
    options = f"input-dim={1 + 2 * pooled} left-context=0 right-context={window} output-stddevs=true"
    config.add("pooling", "StatisticsPooling", options)
    config.dim = 2 * pooled
    config.dense("tdnn6", dim, source="Round(pooling, 1)")
    config.dense("tdnn7", dim)
    config.affine("output.affine", 20)
    config.add("output.log-softmax", "LogSoftmax")
    config.output("output")
    return config.text()


def initialise(config: str, path: Path, run=lambda line: subprocess.run(line, shell=True, check=True)) -> None:
    """Write a binary .raw file. `run` runs a line of shell with Kaldi on PATH."""
    rng = np.random.default_rng(0)

    def statistics(match: re.Match[bytes]) -> bytes:
        dim = int.from_bytes(match["dim"], "little")
        mean, variance = (rng.uniform(*span, dim).astype("<f4").tobytes() for span in ((0, 1), (0.3, 2)))
        return b"<Count> \x08%b<StatsMean> FV \x04%b%b<StatsVar> FV \x04%b%b" % (
            np.float64(1000).tobytes(), match["dim"], mean, match["dim"], variance,
        )  # fmt: skip

    path.with_suffix(".config").write_text(config)
    run(f"nnet3-init --srand=1 '{path.with_suffix('.config')}' '{path}'")
    empty = rb"(?s)<Count> \x08\0{8}<StatsMean> FV \x04(?P<dim>....)\0*<StatsVar> FV \x04....\0*"
    path.write_bytes(re.sub(empty, statistics, path.read_bytes()))

"""LF-MMI training beside nnet3-chain-train, on AN4's training set.

Both sides get the same network, denominator graph, features and i-vectors, and as many frames. Our time is that of
the whole command, export included; Kaldi's leaves out the making, shuffling and merging of its examples. An input's
hours are those of all passes together. One short file trains nothing, so there is no such contest.
"""

import math
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import nnet3
from contest import Contest, Difference, Peer, Size
from harness import ROOT, shell
from inputs import Inputs

from subtools.asr.config import AsrConfig
from subtools.asr.examples import Examples, prepare
from subtools.jobs.dispatch import Jobs

CONFIG, DATA = ROOT / "egs/an4/conf/tdnnf.yaml", "data/train"
# By their parameters, with the most hours. The first is the shape of Kaldi's own recipe for a corpus this small.
NETWORKS = {
    "0.6M": ("{dim: 256, bottleneck: 64, prefinal: 96, input_frames: 5, strides: [1, 1, 0, 3, 3, 3, 3]}", 3),
    "8M": ("{strides: [1, 1, 1, 0, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3]}", 0.2),
}
FRAMES_AN_HOUR = 360_000


def contests(inputs: Inputs) -> Iterator[Contest]:
    if "largest" not in inputs.chosen and "hour" not in inputs.chosen:
        return
    shell(shlex.join(["python", str(ROOT / "egs/an4/local/prepare_data.py"), str(inputs.corpora / "an4"), "data"]))
    shell("subtools asr lang data/lang --lexicon data/local/lexicon.txt")
    shell(_train(["training.epochs=0.01"]))  # Compiles and caches our loops.
    for name, (shape, hours) in NETWORKS.items():
        overrides = [f"network={shape}", "spec_augment.time_warp=0"]
        config = AsrConfig.read(CONFIG, overrides)
        examples = prepare(config, Path(DATA), Jobs())
        _prepare_kaldi(config, examples)
        yield from (_contest(name, size, config, overrides, examples) for size in inputs.sizes(hours) if size.hours)


def _train(overrides: list[str]) -> str:
    return shlex.join(["subtools", "train", *(f"--set={override}" for override in overrides), str(CONFIG), DATA, "exp"])


def _prepare_kaldi(config: AsrConfig, examples: Examples) -> None:
    dims = (config.frontend.features.dim, examples.frontend.ivector_dim, examples.supervision.biphones.num_outputs)
    Path("nnet.config").write_text(nnet3.network_config(config.network, *dims))
    Path("den.txt").write_text(nnet3.fst_text(examples.supervision.denominator()))
    nnet3.write_examples(examples)
    left, right = config.network.context
    shell(f"""
        nnet3-init nnet.config 0.raw; fstcompile den.txt den.fst
        nnet3-chain-get-egs --left-context={left} --right-context={right} --num-frames=150,110,100,50 \\
          --frame-subsampling-factor=3 --online-ivectors=ark:ivectors.ark --online-ivector-period=10 \\
          ark:feats.ark ark,t:supervision.txt ark:- | nnet3-chain-shuffle-egs ark:- ark:all.egs
    """)


def _contest(name: str, size: Size, config: AsrConfig, overrides: list[str], examples: Examples) -> Contest:
    frames = size.hours * FRAMES_AN_HOUR
    epochs = frames / sum(example.frames for example in examples.train)
    shell(f"""
        for pass in $(seq {math.ceil(epochs)}); do cat all.egs; done |
          nnet3-chain-copy-egs --keep-proportion={epochs / math.ceil(epochs)} ark:- ark:- |
          nnet3-chain-merge-egs --minibatch-size=64,32,16,8 ark:- ark:merged.egs
    """)

    def difference() -> Difference:
        """Kaldi's chunks overlap, and it drops those that fill no batch. The numerators differ, and so the losses."""
        outputs = float(re.findall(r"for 'output' is .* over (\S+) frames", Path("kaldi.log").read_text())[-1])
        return Difference(abs(outputs * config.network.subsampling / frames - 1), 0.15, "of the frames seen")

    theirs = (
        "nnet3-chain-train --use-gpu=no --leaky-hmm-coefficient=0.1 --l2-regularize=5e-5 "
        "0.raw den.fst ark:merged.egs 1.raw 2> kaldi.log"
    )
    ours, peer = _train([*overrides, f"training.epochs={epochs}"]), Peer("`nnet3-chain-train`", theirs, 2, difference)
    return Contest(f"LF-MMI training, {name}", size, ours, [peer], "rm -rf exp")

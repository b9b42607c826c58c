"""Times LF-MMI training beside nnet3-chain-train, on one thread.

The folder of audio is the AN4 corpus. Both sides get the same network, denominator graph and frames. Our time is that
of the whole command; Kaldi's leaves out the making, shuffling and merging of its examples.
"""

import os
import re
from pathlib import Path

import nnet3
from harness import ROOT, print_header, print_row, race, shell, workspace

from subtools.asr.config import AsrConfig
from subtools.asr.examples import prepare
from subtools.jobs.dispatch import Jobs

CONFIG = ROOT / "egs/an4/conf/tdnnf.yaml"
# The first is the shape that Kaldi's own recipe for a corpus this small has.
SHAPES = {
    "7 layers of 256": "{dim: 256, bottleneck: 64, prefinal: 96, strides: [1, 1, 0, 3, 3, 3, 3]}",
    "12 layers of 1024": "{}",
}


def time_training(name: str, data: str, hours: float, repeats: int) -> None:
    overrides = [f"network={SHAPES[name]}", "spec_augment.time_warp=0"]
    config = AsrConfig.read(CONFIG, overrides)
    examples = prepare(config, Path(data), Jobs())
    dims = (config.frontend.features.dim, examples.frontend.ivector_dim, examples.supervision.biphones.num_outputs)
    Path("nnet.config").write_text(nnet3.network_config(config.network, *dims))
    Path("den.txt").write_text(nnet3.fst_text(examples.supervision.denominator()))
    nnet3.write_examples(examples)
    left, right = config.network.context
    shell(f"""
        nnet3-init nnet.config 0.raw; fstcompile den.txt den.fst
        nnet3-chain-get-egs --left-context={left} --right-context={right} --num-frames=150,110,100,50 \
          --frame-subsampling-factor=3 --online-ivectors=ark:ivectors.ark --online-ivector-period=10 \
          ark:feats.ark ark,t:supervision.txt ark:- | nnet3-chain-shuffle-egs ark:- ark:all.egs
    """)
    # Kaldi drops the utterances that are shorter than a chunk, and its chunks overlap, so each side counts its own.
    frames = sum(example.frames for example in examples.train)
    epochs = hours * 360_000 / frames
    shell(f"""
        for pass in $(seq {-(-epochs // 1):.0f}); do cat all.egs; done |
          nnet3-chain-copy-egs --keep-proportion={epochs / -(-epochs // 1)} ark:- ark:- |
          nnet3-chain-merge-egs --minibatch-size=64,32,16,8 ark:- ark:merged.egs
    """)
    flags = " ".join(f"--set='{override}'" for override in [*overrides, f"training.epochs={epochs}"])
    lines = {
        "kaldi": "nnet3-chain-train --use-gpu=no --leaky-hmm-coefficient=0.1 "
        "--l2-regularize=5e-5 0.raw den.fst ark:merged.egs 1.raw 2> kaldi.log",
        "ours": f"subtools train {flags} '{CONFIG}' {data} exp",
    }
    timings = race(lines, repeats, {"ours": "rm -rf exp"}, warm_up=False)
    seen = 3 * float(re.findall(r"for 'output' is .* over (\S+) frames", Path("kaldi.log").read_text())[-1])
    rates = f"frames a CPU second: {seen / timings['kaldi'].cpu:,.0f}, {epochs * frames / timings['ours'].cpu:,.0f}"
    print_row(f"Training {name}, {hours:g} h", "nnet3-chain-train", timings["kaldi"], timings["ours"], rates)


with workspace(__doc__, hours=4) as arguments:
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    shell(f"python '{ROOT}/egs/an4/local/prepare_data.py' '{arguments.audio}' data")
    shell("subtools asr lang data/lang --lexicon data/local/lexicon.txt")
    shell(f"subtools train --set=training.epochs=0.01 '{CONFIG}' data/train exp")  # Compiles and caches our loops.
    print_header()
    for shape, share in zip(SHAPES, (1, 0.1)):
        time_training(shape, "data/train", arguments.hours * share, arguments.repeats)

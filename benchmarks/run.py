"""Runs subtools and its peers in turn on the same input and cores, and prints the table of docs/performance.md.

It exits with 1 if a result differs from a peer's by more than its limit. KALDI_BIN names Kaldi's programs.
"""

import argparse
import importlib
import os
import sys
from pathlib import Path

from contest import HEADER, hold
from harness import empty_folder
from inputs import SIZES, Inputs

# Each is a module with `contests(inputs)`, which makes what a contest needs and then yields it.
PATHS = ("startup", "features", "ivectors", "speaker_training", "embedding", "chain", "recognition", "scoring")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="a folder with speechocean762, an4 and kaldi-an4")
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--only", default="", help="the contests whose name holds this")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the hours, for a quick look")
    parser.add_argument("--part", choices=("test", "train"), default="test", help="whose audio; profile on train")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--patience", type=float, default=30, help="no third round starts after this many seconds")
    arguments = parser.parse_args()
    inputs = Inputs(arguments.corpora.absolute(), arguments.part, arguments.sizes, arguments.scale)
    agreed = True
    print(HEADER, flush=True)
    for path in arguments.paths:
        with empty_folder():
            for contest in importlib.import_module(path).contests(inputs):
                if arguments.only in contest.work and contest.cores <= len(os.sched_getaffinity(0)):
                    for row in hold(contest, arguments.repeats, arguments.patience):
                        print(row.text, flush=True)
                        agreed &= row.agrees
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())

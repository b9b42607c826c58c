"""Two single-threaded CPU ranks against one. Run it in a recipe's folder, after stage 2.

The pace is that of the second half of the steps, so it leaves out start-up and warm-up, which the wall time has.
"""

import argparse
import importlib.util
import json
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from harness import shell

RUNS = {"One rank": "--nproc=1", "Two, DDP": "--nproc=2"}
if importlib.util.find_spec("horovod"):
    RUNS["Two, Horovod"] = "--nproc=2 --multi-gpu-solution=horovod"


def train(arguments: list[str], on_cpu: bool = True) -> tuple[list[dict[str, float]], float]:
    """The training rows of its metrics, and its wall seconds."""
    with tempfile.TemporaryDirectory() as exp:
        command = shlex.join([sys.executable, "-m", "subtools", "train", *arguments, exp])
        wall = shell("CUDA_VISIBLE_DEVICES= " * on_cpu + command)[0]
        rows = map(json.loads, Path(exp, "metrics.jsonl").read_text().splitlines())
        return [row for row in rows if row["split"] == "train"], wall


def pace(rows: list[dict[str, float]]) -> float:
    """Examples a second in the second half. The last row may stand for fewer steps than the others."""
    return statistics.harmonic_mean(row["per_second"] for row in rows[len(rows) // 2 : -1] or rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s [--repeats N] [--set K=V]... CONFIG DATA")
    parser.add_argument("--repeats", type=int, default=3)
    options, arguments = parser.parse_known_args()
    arguments += ["--omp-num-threads=1", "--set=monitor.log_every=5"]
    rounds = [[train(arguments + flags.split()) for flags in RUNS.values()] for _ in range(options.repeats)]
    alone = statistics.median(pace(one[0][0]) for one in rounds)
    print("| Ranks | Examples a second | Ratio | Spread | Wall s |\n| --- | --- | --- | --- | --- |")
    for name, runs in zip(RUNS, zip(*rounds)):
        paces, wall = [pace(rows) for rows, _ in runs], statistics.median(wall for _, wall in runs)
        median = statistics.median(paces)
        spread = (max(paces) - min(paces)) / median
        print(f"| {name} | {median:.0f} | {median / alone:.2f} | {spread:.0%} | {wall:.1f} |")


if __name__ == "__main__":
    main()

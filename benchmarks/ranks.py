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


def measure(arguments: list[str], flags: str) -> tuple[float, float]:
    """Examples a second, and wall seconds."""
    with tempfile.TemporaryDirectory() as exp:
        command = [sys.executable, "-m", "subtools", "train", "--omp-num-threads=1", "--set=monitor.log_every=5"]
        wall = shell(f"CUDA_VISIBLE_DEVICES= {shlex.join([*command, *arguments, exp])} {flags}")[0]
        rows = map(json.loads, Path(exp, "metrics.jsonl").read_text().splitlines())
        paces = [row["per_second"] for row in rows if row["split"] == "train" and row["step"] % 5 == 0]
        return statistics.harmonic_mean(paces[len(paces) // 2 :]), wall


parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s [--repeats N] [--set K=V]... CONFIG DATA")
parser.add_argument("--repeats", type=int, default=3)
options, arguments = parser.parse_known_args()
rounds = [[measure(arguments, flags) for flags in RUNS.values()] for _ in range(options.repeats)]
alone = statistics.median(one[0][0] for one in rounds)
print("| Ranks | Examples a second | Ratio | Spread | Wall s |\n| --- | --- | --- | --- | --- |")
for name, runs in zip(RUNS, zip(*rounds)):
    paces, walls = zip(*runs)
    pace = statistics.median(paces)
    spread = (max(paces) - min(paces)) / pace
    print(f"| {name} | {pace:.0f} | {pace / alone:.2f} | {spread:.0%} | {statistics.median(walls):.1f} |")

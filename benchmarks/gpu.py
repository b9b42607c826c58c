"""Training on a GPU against the CPU: the same steps must give the same losses. Run it in a recipe's folder, after
stage 2, for either task, with few epochs.

Without --gpu-id the CPU stands in for the GPU. It exits with 1 if a difference is over its limit.
"""

import argparse
import statistics
import sys

from ranks import pace, train

FIRST_LIMIT = 0.01  # The first step has the same weights everywhere, so only rounding differs.
LAST_LIMIT = 0.05  # For the last quarter of the steps, by when rounding and dropout have parted the runs.

parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s [--gpu-id N[,N]] [--set K=V]... CONFIG DATA")
parser.add_argument("--gpu-id")
options, arguments = parser.parse_known_args()


def measure(gpu_id: str | None, precision: str) -> tuple[float, float, float]:
    """The first loss, the last ones' mean, and examples a second."""
    flags = [f"--set=training.precision={precision}", "--set=monitor.log_every=1", f"--gpu-id={gpu_id or ''}"]
    rows, _ = train([*arguments, *flags], on_cpu=not gpu_id)
    return rows[0]["loss"], statistics.mean(row["loss"] for row in rows[len(rows) * 3 // 4 :]), pace(rows)


print("| Device | Precision | Examples a second | First loss | Last losses |\n| --- | --- | --- | --- | --- |")
*expected, rate = measure(None, "fp32")
print(f"| CPU | fp32 | {rate:.1f} | {expected[0]:.4f} | {expected[1]:.4f} |", flush=True)
agreed = True
for precision in ("fp32", "bf16"):
    *losses, rate = measure(options.gpu_id, precision)
    cells = [f"GPU {options.gpu_id}" if options.gpu_id else "CPU", precision, f"{rate:.1f}"]
    for loss, reference, limit in zip(losses, expected, (FIRST_LIMIT, LAST_LIMIT)):
        agrees = abs(loss / reference - 1) <= limit
        cells.append(f"{loss / reference - 1:+.2%}" + ("" if agrees else f", **over {limit:.0%}**"))
        agreed &= agrees
    print(f"| {' | '.join(cells)} |", flush=True)
sys.exit(0 if agreed else 1)

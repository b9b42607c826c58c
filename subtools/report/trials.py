"""What the report shows of scored trials. It stays small however many there are, and needs no trial list later."""

import math
from typing import Self

import numpy as np

from subtools.data.trials import Trials
from subtools.options import Options
from subtools.speaker.metrics import equal_error_rate, error_rates

BINS = 50  # At most.
WORST = 10
CURVE_STEP = 0.05  # In the log odds of either rate: about a pixel of the DET plot.


class ScoreDetails(Options):
    eer: float  # In percent.
    threshold: float  # The highest score that is rejected where the error rates cross.
    curve: list[tuple[float, float]]  # False-alarm and miss rates.
    histogram: list[tuple[float, int, int]]  # A bin's centre, its targets and its nontargets.
    lowest_targets: list[tuple[str, str, float]]
    highest_nontargets: list[tuple[str, str, float]]

    @property
    def size(self) -> tuple[int, int]:
        """The targets and the nontargets."""
        return sum(row[1] for row in self.histogram), sum(row[2] for row in self.histogram)

    @classmethod
    def of(cls, trials: Trials, scores: np.ndarray) -> Self:
        assert trials.is_target is not None
        misses, false_alarms = error_rates(scores, trials.is_target)
        kept = _bends(misses) | _bends(false_alarms)
        edges = np.histogram_bin_edges(scores, min(BINS, 5 + math.isqrt(len(scores))))
        targets, others = np.flatnonzero(trials.is_target), np.flatnonzero(~trials.is_target)
        counts = [np.histogram(scores[lines], edges)[0].tolist() for lines in (targets, others)]

        def worst(lines: np.ndarray, sign: int) -> list[tuple[str, str, float]]:
            chosen = lines[np.argsort(sign * scores[lines])[:WORST]]
            return [(trials.enroll.word(line), trials.test.word(line), scores[line]) for line in chosen]

        return cls(
            eer=100 * equal_error_rate(misses, false_alarms),
            threshold=np.unique(scores)[np.argmax(misses >= false_alarms) - 1],
            curve=list(zip(false_alarms[kept].tolist(), misses[kept].tolist())),
            histogram=list(zip((edges[:-1] + edges[1:]) / 2, *counts)),
            lowest_targets=worst(targets, 1),
            highest_nontargets=worst(others, -1),
        )


def _bends(rates: np.ndarray) -> np.ndarray:
    """Marks the points on both sides of each place where the rate enters another step."""
    with np.errstate(divide="ignore"):
        steps = np.floor(np.log(rates / (1 - rates)) / CURVE_STEP)
    changes = steps[1:] != steps[:-1]
    return np.append(True, changes) | np.append(changes, True)

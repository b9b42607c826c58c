"""The report's plots, as data URLs of SVG. Names and legends are left to the page, so no user's text comes here."""

import base64
import bisect
import io
from collections.abc import Sequence
from statistics import NormalDist

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from subtools.report.runs import Run
from subtools.report.trials import ScoreDetails

# Okabe and Ito's, which colour-blind readers can tell apart, then darker ones.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255", "#999933", "#332288")
TARGET, NONTARGET = "#117733", "#888888"
DET_TICKS = (0.001, 0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 95)  # In percent.


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def training(runs: Sequence[Run], metric: str) -> str | None:
    if not any(run.curve("train", metric) for run in runs):
        return None
    axes = _axes("step", "")
    for number, run in enumerate(runs):
        if points := run.curve("train", metric):
            axes.plot(*zip(*points), "-" if len(points) > 1 else ".", color=colour(number))
        if points := run.curve("valid", metric):
            rings = {"marker": "o", "markersize": 5, "markerfacecolor": "white", "markevery": 1 + len(points) // 30}
            axes.plot(*zip(*points), "--", linewidth=1, color=colour(number), **rings)  # type: ignore[arg-type]
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    return _url(axes)


def det(runs: Sequence[Run], test: str) -> str | None:
    """A curve for each run that has one, on normal-deviate axes, with a dot at its EER."""
    details = {n: one for n, run in enumerate(runs) if isinstance(one := run.details.get(test), ScoreDetails)}
    if not details:
        return None
    axes = _axes("false alarms, %", "misses, %", height=4.2)
    for number, one in details.items():
        axes.plot(*_deviates(100 * np.array(one.curve)).T, color=colour(number))
        axes.plot(*_deviates([one.eer, one.eer]), "o", markersize=5, color=colour(number))
    # Rates below one trial's share were not measured, so the axes start just under it.
    finest = min(min(100 / max(one.size), one.eer or 100) for one in details.values())
    first = max(0, min(bisect.bisect_left(DET_TICKS, finest) - 1, DET_TICKS.index(5)))
    ticks = DET_TICKS[first : None if any(one.eer > 20 for one in details.values()) else -2]
    places, labels = _deviates(ticks), [f"{tick:g}" for tick in ticks]
    limits = places[[0, -1]]
    axes.plot(limits, limits, color="#bbbbbb", linewidth=0.6)
    axes.set(xticks=places, xticklabels=labels, yticks=places, yticklabels=labels, xlim=limits, ylim=limits)
    return _url(axes)


def histogram(details: ScoreDetails) -> str:
    axes = _axes("score", "share of its kind, %")
    centres, targets, others = np.array(details.histogram).T
    for counts, shade, label in ((others, NONTARGET, "nontargets"), (targets, TARGET, "targets")):
        label = f"{counts.sum():,.0f} {label}"
        axes.fill_between(centres, 100 * counts / counts.sum(), step="mid", color=shade, alpha=0.55, label=label)
    axes.axvline(details.threshold, color="black", linewidth=0.8, linestyle=":")
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
    axes.legend(loc="upper center", ncols=2, fontsize=8, framealpha=1, edgecolor="none")
    return _url(axes)


def _deviates(percent: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.vectorize(NormalDist().inv_cdf)(np.clip(np.array(percent) / 100, 1e-9, 1 - 1e-9))


def _axes(x_label: str, y_label: str, height: float = 2.8) -> Axes:
    # Fixed margins: a layout engine would draw each plot twice.
    axes = Figure(figsize=(4.4, height)).add_axes((0.15, 0.5 / height, 0.81, 1 - 0.7 / height))
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(color="#e6e6e6")
    axes.tick_params(labelsize=9, length=0, pad=6)
    axes.spines[:].set_color("#bbbbbb")
    return axes


def _url(axes: Axes) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "subtools"}):  # With no date either, the same run gives the same page.
        axes.figure.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

"""A contest: our command and its peers' run in turn on the same cores, and give a row of the table each."""

import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from harness import shell

SHORT_FILE_SECONDS = 1.5
HEADER = (
    "| Work | Input | Peer | Its s | Our s | Ratio | Target | Spread | MB: its, ours | Difference |\n"
    + "| --- " * 10
    + "|"
)


class Size(NamedTuple):
    label: str
    hours: float  # 0 is one short file.
    is_largest: bool = False  # The peers' targets apply to it.


class Difference(NamedTuple):
    """Between our result and a peer's."""

    value: float
    limit: float
    measure: str  # Such as "relative RMS" or "of words".


class Peer(NamedTuple):
    name: str
    line: str  # Of bash.
    target: float | None = None  # How many times as fast we mean to be.
    difference: Callable[[], Difference] | None = None  # Called after the last run.


class Laps(NamedTuple):
    """A part of each run, which the commands time themselves. It gets rows of its own."""

    label: str
    seconds: Callable[[], Sequence[float]]  # Ours and then each peer's; called after each round.


class Contest(NamedTuple):
    work: str
    size: Size
    ours: str
    peers: Sequence[Peer] = ()
    reset: str = "true"  # Runs untimed before each run of ours, which would otherwise find its work done.
    cores: int = 1
    seconds: float | None = SHORT_FILE_SECONDS  # The time that we mean to stay under, on a short file.
    laps: Laps | None = None


class Row(NamedTuple):
    text: str
    agrees: bool


def hold(contest: Contest, repeats: int, patience: float) -> Iterator[Row]:
    """No third round starts after `patience` seconds. A short file gets a round before, to warm the caches."""
    lines = [contest.ours, *(peer.line for peer in contest.peers)]
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[-contest.cores :]))
    laps: list[list[tuple[float, float, float]]] = []

    def one_round() -> list[tuple[float, float, float]]:
        shell(contest.reset)
        runs = [shell(line, cores) for line in lines]
        if contest.laps:
            laps.append([(seconds, *run[1:]) for seconds, run in zip(contest.laps.seconds(), runs, strict=True)])
        return runs

    if not contest.size.hours:
        one_round()
    rounds = [one_round()]
    while len(rounds) < repeats and (len(rounds) < 2 or sum(run[0] for runs in rounds for run in runs) < patience):
        rounds.append(one_round())
    yield from _rows(contest, rounds)
    if contest.laps:
        yield from _rows(contest._replace(work=f"{contest.work}, {contest.laps.label}"), laps[-len(rounds) :])


def _rows(contest: Contest, rounds: Sequence[Sequence[tuple[float, float, float]]]) -> Iterator[Row]:
    ours, *theirs = (_Timing.of(runs) for runs in zip(*rounds))
    if not contest.peers:
        cells = ["", "", f"{ours.seconds:.2f}", "", _time_target(contest, ours), _spread(ours), f"{ours.megabytes:.0f}"]
        yield _row(contest, cells, None)
    for peer, its in zip(contest.peers, theirs):
        ratio, target = its.seconds / ours.seconds, _time_target(contest, ours)
        if contest.size.is_largest and peer.target:
            target = _target(f"{peer.target:g}x", ratio >= peer.target)
        cells = [peer.name, f"{its.seconds:.2f}", f"{ours.seconds:.2f}", f"{ratio:.2f}", target, _spread(ours, its)]
        yield _row(contest, [*cells, f"{its.megabytes:.0f}, {ours.megabytes:.0f}"], peer.difference)


class _Timing(NamedTuple):
    seconds: float  # The median wall time.
    spread: float | None  # (longest - shortest) / median.
    megabytes: float  # Of the largest process.

    @classmethod
    def of(cls, runs: Sequence[tuple[float, float, float]]) -> "_Timing":
        walls, _, peaks = zip(*runs)
        median = statistics.median(walls)
        return cls(median, (max(walls) - min(walls)) / median if len(walls) > 1 else None, max(peaks))


def _row(contest: Contest, cells: list[str], compare: Callable[[], Difference] | None) -> Row:
    found = compare() if compare else None
    agrees = found is None or found.value <= found.limit
    verdict = f"{found.value:.1g} {found.measure}" + ("" if agrees else f", **over {found.limit:g}**") if found else ""
    return Row(f"| {' | '.join([contest.work, contest.size.label, *cells, verdict])} |", agrees)


def _time_target(contest: Contest, ours: _Timing) -> str:
    if contest.size.hours or not contest.seconds:
        return ""
    return _target(f"{contest.seconds:g} s", ours.seconds <= contest.seconds)


def _target(text: str, is_met: bool) -> str:
    return text if is_met else f"**{text}, missed**"


def _spread(*timings: _Timing) -> str:
    return "one run" if timings[0].spread is None else f"{max(timing.spread or 0 for timing in timings):.0%}"

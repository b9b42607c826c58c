"""Sharing each frame among its likeliest Gaussians."""

from typing import NamedTuple

import numpy as np

from subtools.kernels import kernel
from subtools.lanes import LANES, larger, load, repeated, store

LOWEST = np.finfo(np.float32).min


class Posteriors(NamedTuple):
    gaussians: np.ndarray  # (time, most): the likeliest first.
    shares: np.ndarray  # (time, most): zero where fewer were kept.
    log_likelihood: float  # Of all the frames, under the Gaussians that were kept.


def select(scores: np.ndarray, most: int, least: float, weights: np.ndarray | None = None) -> Posteriors:
    """Keep each frame's `most` best Gaussians, less those under `least` of their sum. Shares sum to its weight."""
    weights = np.ones(len(scores), np.float32) if weights is None else weights
    gaussians, shares = np.zeros((len(scores), most), np.uint32), np.zeros((len(scores), most), np.float32)
    return Posteriors(gaussians, shares, _select(scores, float(least), weights, gaussians, shares))


@kernel
def _select(scores: np.ndarray, least: float, weights: np.ndarray, gaussians: np.ndarray, shares: np.ndarray) -> float:
    most, log_likelihood = shares.shape[1], 0.0
    peaks = np.empty(LANES, np.float32)
    for time in range(len(scores)):
        if weights[time] == 0:
            continue
        row, chosen, share = scores[time], gaussians[time], shares[time]
        best = _find_peaks(row, peaks)
        floor = min(least / weights[time], 0.99)  # As in Kaldi, a frame of little weight keeps fewer.
        cutoff, count = np.float32(best + np.log(max(floor, 1e-30))), 0
        for lane in range(LANES):
            if peaks[lane] < cutoff:
                continue
            for gaussian in range(lane, len(row), LANES):
                if row[gaussian] >= cutoff and (count < most or row[gaussian] > share[most - 1]):
                    place, count = min(count, most - 1), min(count + 1, most)
                    while place and share[place - 1] < row[gaussian]:
                        share[place], chosen[place] = share[place - 1], chosen[place - 1]
                        place -= 1
                    share[place], chosen[place] = row[gaussian], gaussian
        total = 0.0
        for place in range(count):
            share[place] = np.exp(share[place] - best)
            total += share[place]
        floor *= total
        while count > 1 and share[count - 1] < floor:
            count -= 1
            total -= share[count]
            share[count] = 0
        for place in range(count):
            share[place] *= weights[time] / total
        log_likelihood += best + np.log(total)
    return log_likelihood


@kernel
def _find_peaks(row: np.ndarray, peaks: np.ndarray) -> np.float32:
    """Set `peaks[i]` to the largest of `row[i::LANES]`, and return the largest of all."""
    whole, largest = len(row) - len(row) % LANES, repeated(LOWEST)
    for first in range(0, whole, LANES):
        largest = larger(largest, load(row, first))
    store(peaks, 0, largest)
    for lane in range(len(row) - whole):
        peaks[lane] = max(peaks[lane], row[whole + lane])
    best = LOWEST
    for lane in range(LANES):
        best = max(best, peaks[lane])
    return best


@kernel
def sum_by_gaussian(values: np.ndarray, gaussians: np.ndarray, shares: np.ndarray, sums: np.ndarray) -> None:
    """Add each frame's row of `values` to its Gaussians' rows of `sums`, in proportion to their shares."""
    for time in range(len(values)):
        for place in range(shares.shape[1]):
            share = shares[time, place]
            if share > 0:
                row = sums[gaussians[time, place]]
                for i in range(len(row)):
                    row[i] += share * values[time, i]


@kernel
def scatter_by_gaussian(frames: np.ndarray, gaussians: np.ndarray, shares: np.ndarray, scatters: np.ndarray) -> None:
    """The same for the frames' outer products."""
    dim = frames.shape[1]
    outer = np.empty(dim * dim)
    for time in range(len(frames)):
        for i in range(dim):
            for j in range(dim):
                outer[i * dim + j] = np.float64(frames[time, i]) * frames[time, j]
        for place in range(shares.shape[1]):
            share = shares[time, place]
            if share > 0:
                scatter = scatters[gaussians[time, place]].reshape(-1)
                for i in range(len(outer)):
                    scatter[i] += share * outer[i]

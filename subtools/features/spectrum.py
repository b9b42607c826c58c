"""From samples to mel energies, in one compiled pass.

Frames are taken LANES at a time, one in each lane. So each step, the FFT included, reads as if for one frame, all
stays in the first-level cache, and a frame's result does not depend on its neighbours. A library's FFT alone takes
longer than all of this.

A real frame of 2n samples is transformed as n complex points, even samples real and odd ones imaginary: rows 2j and
2j + 1 of `points` are point j.
"""

from typing import NamedTuple

import numpy as np

from subtools.features import filters
from subtools.features.options import FbankOptions, MelOptions
from subtools.kernels import kernel
from subtools.lanes import LANES, Lanes, load, repeated, store, zero_rows

f32 = np.float32
Point = tuple[Lanes, Lanes]  # The real and the imaginary part.


class Plan(NamedTuple):
    shift: int
    window: np.ndarray
    remove_dc: bool
    preemphasis: np.float32
    raw_energy: bool
    power: bool
    twiddles: np.ndarray  # exp(-2 pi i k / FFT size)
    places: np.ndarray  # The point in which the FFT leaves each frequency.
    filters: np.ndarray
    spans: np.ndarray  # Where each filter is not zero.


def make_plan(options: MelOptions) -> Plan:
    size, weights = options.fft_size, filters.mel_filters(options)
    first = (weights > 0).argmax(axis=1)
    return Plan(
        options.shift,
        filters.window(options),
        options.remove_dc_offset,
        f32(options.preemphasis_coefficient),
        options.raw_energy,
        not isinstance(options, FbankOptions) or options.use_power,
        np.exp(-2j * np.pi * np.arange(size) / size).astype(np.complex64),
        _places(size // 2),
        weights,
        np.stack([first, first + (weights > 0).sum(axis=1)], axis=1),
    )


def _places(count: int) -> np.ndarray:
    """Each pass sorts the frequencies into quarters, by their remainders 0, 2, 1 and 3."""
    if count % 4:
        return np.arange(count)
    return (_places(count // 4)[:, None] + count // 4 * np.array([0, 2, 1, 3])).ravel()


@kernel
def mel_energies(samples: np.ndarray, count: int, plan: Plan) -> np.ndarray:
    """The energy, then the filters' outputs, in a column for each of `count` frames. Columns are padded to LANES."""
    length, shift = len(plan.window), plan.shift
    hops = np.zeros((min(shift, length), LANES + (length - 1) // shift), f32)
    taps = np.arange(length) % shift * hops.shape[1] + np.arange(length) // shift
    points, spectrum = zero_rows(2 * len(plan.places)), zero_rows(len(plan.places))
    result = np.empty((1 + len(plan.filters), -(-count // LANES) * LANES), f32)
    for first in range(0, count, LANES):
        for column in range(hops.shape[1]):  # Frames overlap, so sample n of all lanes is a part of one row.
            hop = samples[(first + column) * shift :]
            for n in range(min(len(hops), len(hop))):
                hops[n, column] = hop[n]
        store(result, (0, first), _window(hops.reshape(-1), taps, plan, points))
        _fft(points, plan.twiddles)
        _real_spectrum(points, plan, spectrum)
        for row in range(len(plan.filters)):
            total = repeated(0)
            for k in range(plan.spans[row, 0], plan.spans[row, 1]):
                total += plan.filters[row, k] * load(spectrum, k)
            store(result, (1 + row, first), total)
    return result


@kernel
def transform(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix @ columns`. BLAS would round a frame by how many came with it, and an 8-bit network magnifies that."""
    result = np.empty((len(matrix), columns.shape[1]), f32)
    for first in range(0, columns.shape[1], LANES):
        for row in range(len(matrix)):
            total = repeated(0)
            for k in range(len(columns)):
                total += matrix[row, k] * load(columns, (k, first))
            store(result, (row, first), total)
    return result


@kernel
def _window(hops: np.ndarray, taps: np.ndarray, plan: Plan, points: np.ndarray) -> Lanes:
    """Fills `points`, and returns the energy."""
    mean = energy = repeated(0)
    if plan.remove_dc:
        for tap in taps:
            mean += load(hops, tap)
        mean = mean / len(taps)
    previous = load(hops, 0) - mean
    for n in range(len(taps)):
        sample = load(hops, taps[n]) - mean
        windowed, previous = (sample - plan.preemphasis * previous) * plan.window[n], sample
        store(points, n, windowed)
        energy += sample * sample if plan.raw_energy else windowed * windowed
    for n in range(len(taps), len(points)):
        store(points, n, repeated(0))
    return energy


@kernel
def _fft(points: np.ndarray, twiddles: np.ndarray) -> None:
    """In place, by decimation in frequency, two halvings to a pass."""
    size = count = len(points) // 2
    while size % 4 == 0:
        step, size = len(twiddles) // size, size // 4
        for k in range(size):
            first, second, both = twiddles[k * step], twiddles[(k + size) * step], twiddles[2 * k * step]
            for j in range(k, count, 4 * size):
                a, c = _butterfly(_point(points, j), _point(points, j + 2 * size), first)
                b, d = _butterfly(_point(points, j + size), _point(points, j + 3 * size), second)
                (a, b), (c, d) = _butterfly(a, b, both), _butterfly(c, d, both)
                _put(points, j, a)
                _put(points, j + size, b)
                _put(points, j + 2 * size, c)
                _put(points, j + 3 * size, d)
    if size > 1:
        _dfts(points, size, twiddles)


@kernel
def _dfts(points: np.ndarray, size: int, twiddles: np.ndarray) -> None:
    """The plain transform of each run of `size` points: what is left of a length that is no power of four."""
    inputs, step = points.copy(), len(twiddles) // size
    for k in range(size):
        turns = twiddles[k * np.arange(size) % size * step]
        for start in range(0, len(points) // 2, size):
            real = imaginary = repeated(0)
            for n in range(size):
                term = _turned(_point(inputs, start + n), turns[n])
                real, imaginary = real + term[0], imaginary + term[1]
            _put(points, start + k, (real, imaginary))


@kernel
def _real_spectrum(points: np.ndarray, plan: Plan, spectrum: np.ndarray) -> None:
    """Part the transforms of the even and the odd samples, and join them into the frame's power or magnitude."""
    for k in range(len(spectrum)):
        mirror = _point(points, plan.places[-k])
        turn = plan.twiddles[k] * np.complex64(-1j)
        even, odd = _butterfly(_point(points, plan.places[k]), (mirror[0], 0 - mirror[1]), turn)
        real, imaginary = even[0] + odd[0], even[1] + odd[1]
        store(spectrum, k, 0.25 * (real * real + imaginary * imaginary))
    if not plan.power:
        np.sqrt(spectrum, spectrum)


@kernel
def _butterfly(a: Point, b: Point, twiddle: complex) -> tuple[Point, Point]:
    return (a[0] + b[0], a[1] + b[1]), _turned((a[0] - b[0], a[1] - b[1]), twiddle)


@kernel
def _turned(point: Point, twiddle: complex) -> Point:
    real, imaginary = point
    return real * twiddle.real - imaginary * twiddle.imag, real * twiddle.imag + imaginary * twiddle.real


@kernel
def _point(points: np.ndarray, j: int) -> Point:
    return load(points, 2 * j), load(points, 2 * j + 1)


@kernel
def _put(points: np.ndarray, j: int, point: Point) -> None:
    store(points, 2 * j, point[0])
    store(points, 2 * j + 1, point[1])

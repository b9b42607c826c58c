"""From samples to mel energies, in one compiled pass.

Frames are taken LANES at a time, and every inner loop runs across them. So each step, the FFT included, is plain
arithmetic on short vectors that stay in the first-level cache, and a frame's result does not depend on its
neighbours. A library FFT alone takes longer than all of this (docs/performance.md).

A real frame of 2n samples is transformed as n complex points, even samples real and odd ones imaginary. Row j of
`points` holds point j of each frame: first the real parts, then the imaginary ones.
"""

from typing import NamedTuple

import numpy as np

from subtools.features import filters
from subtools.features.options import FbankOptions, MelOptions
from subtools.kernels import kernel

LANES = 32
f32 = np.float32


class Plan(NamedTuple):
    shift: int
    window: np.ndarray
    remove_dc: bool
    preemphasis: np.float32
    raw_energy: bool
    power: bool
    twiddles: np.ndarray  # exp(-2 pi i k / FFT size)
    rows: np.ndarray  # The row in which the FFT leaves each frequency.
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
        _output_rows(size // 2),
        weights,
        np.stack([first, first + (weights > 0).sum(axis=1)], axis=1),
    )


def _output_rows(count: int) -> np.ndarray:
    """Each halving puts the even frequencies first and the odd ones second."""
    if count % 2:
        return np.arange(count)
    half = _output_rows(count // 2)
    return np.stack([half, half + count // 2], axis=1).ravel()


@kernel
def mel_energies(samples: np.ndarray, count: int, plan: Plan) -> np.ndarray:
    """(1 + mel bins, count): the energy, then the filters' outputs, of the first `count` frames of `samples`."""
    half = len(plan.rows)
    frames = np.zeros((len(plan.window), LANES), f32)
    points = np.empty((half, 2 * LANES), f32)
    spectrum = np.empty((half, LANES), f32)
    energies = np.empty((1 + len(plan.filters), LANES), f32)
    result = np.empty((len(energies), count), f32)
    for first in range(0, count, LANES):
        used = min(LANES, count - first)
        for lane in range(used):
            frame = samples[(first + lane) * plan.shift :]
            for n in range(len(frames)):
                frames[n, lane] = frame[n]
        _window(frames, plan, points, energies[0])
        _fft(points, plan.twiddles)
        _real_spectrum(points, plan, spectrum)
        _filter(spectrum, plan, energies[1:])
        for row in range(len(energies)):
            target = result[row, first:]
            for lane in range(used):
                target[lane] = energies[row, lane]
    return result


@kernel
def transform(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix @ columns`. BLAS would round a frame by how many came with it, and an 8-bit network magnifies that."""
    result = np.zeros((len(matrix), columns.shape[1]), f32)
    for first in range(0, columns.shape[1], 8 * LANES):
        for row in range(len(matrix)):
            target = result[row, first : first + 8 * LANES]
            for k in range(len(columns)):
                source, weight = columns[k, first:], matrix[row, k]
                for i in range(len(target)):
                    target[i] += weight * source[i]
    return result


@kernel
def _window(frames: np.ndarray, plan: Plan, points: np.ndarray, energy: np.ndarray) -> None:
    mean = np.zeros(LANES, f32)
    if plan.remove_dc:
        for frame in frames:
            for i in range(LANES):
                mean[i] += frame[i]
        for i in range(LANES):
            mean[i] /= f32(len(frames))
    flat = points.reshape(2 * len(points), LANES)
    flat[len(frames) :] = 0
    energy[:] = 0
    for n in range(len(frames)):
        current, previous, target, weight = frames[n], frames[max(n - 1, 0)], flat[n], plan.window[n]
        for i in range(LANES):
            sample = current[i] - mean[i]
            target[i] = windowed = (sample - plan.preemphasis * (previous[i] - mean[i])) * weight
            energy[i] += sample * sample if plan.raw_energy else windowed * windowed


@kernel
def _fft(points: np.ndarray, twiddles: np.ndarray) -> None:
    """In place, by decimation in frequency."""
    size = len(points)
    while size % 2 == 0:
        step, size = len(twiddles) // size, size // 2
        for start in range(0, len(points), 2 * size):
            for k in range(size):
                upper, lower, twiddle = points[start + k], points[start + k + size], twiddles[k * step]
                for i in range(LANES):
                    a, b = complex(upper[i], upper[LANES + i]), complex(lower[i], lower[LANES + i])
                    total, turned = a + b, (a - b) * twiddle
                    upper[i], upper[LANES + i] = total.real, total.imag
                    lower[i], lower[LANES + i] = turned.real, turned.imag
    if size > 1:  # What is left of a length that is no power of two.
        for start in range(0, len(points), size):
            _dft(points[start : start + size], twiddles[:: len(twiddles) // size])


@kernel
def _dft(points: np.ndarray, twiddles: np.ndarray) -> None:
    inputs = points.copy()
    points[:] = 0
    for k in range(len(points)):
        for n in range(len(points)):
            source, target, twiddle = inputs[n], points[k], twiddles[k * n % len(points)]
            for i in range(LANES):
                term = complex(source[i], source[LANES + i]) * twiddle
                target[i] += term.real
                target[LANES + i] += term.imag


@kernel
def _real_spectrum(points: np.ndarray, plan: Plan, spectrum: np.ndarray) -> None:
    """Part the transforms of the even and the odd samples, and join them into the frame's power or magnitude."""
    for k in range(len(points)):
        here, mirror, target = points[plan.rows[k]], points[plan.rows[-k]], spectrum[k]
        twiddle = plan.twiddles[k] * np.complex64(-1j)
        for i in range(LANES):
            a, b = complex(here[i], here[LANES + i]), complex(mirror[i], -mirror[LANES + i])
            doubled = a + b + (a - b) * twiddle
            target[i] = f32(0.25) * (doubled.real * doubled.real + doubled.imag * doubled.imag)
        if not plan.power:
            for i in range(LANES):
                target[i] = np.sqrt(target[i])


@kernel
def _filter(spectrum: np.ndarray, plan: Plan, energies: np.ndarray) -> None:
    energies[:] = 0
    for row in range(len(energies)):
        target = energies[row]
        for k in range(plan.spans[row, 0], plan.spans[row, 1]):
            source, weight = spectrum[k], plan.filters[row, k]
            for i in range(LANES):
                target[i] += weight * source[i]

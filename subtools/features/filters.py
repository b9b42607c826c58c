"""The fixed parts of fbank and MFCC: the window, the mel filters and the DCT."""

import numpy as np

from subtools.errors import UserError
from subtools.features.options import MelOptions, MfccOptions


def window(options: MelOptions) -> np.ndarray:
    phase = np.linspace(0, 2 * np.pi, options.length)
    hann = 0.5 - 0.5 * np.cos(phase)
    shapes = {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(phase),
        "sine": np.sin(phase / 2),
        "rectangular": np.ones_like(phase),
        "blackman": hann + (0.5 - options.blackman_coeff) * (np.cos(2 * phase) - 1),
    }
    return shapes[options.window_type].astype(np.float32)


def mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def mel_filters(options: MelOptions) -> np.ndarray:
    """(mel bins, FFT bins below the Nyquist frequency): triangles on the mel scale."""
    edges = np.linspace(mel(options.low_freq), mel(options.top_freq), options.num_mel_bins + 2)
    if options.vtln_warp != 1:
        edges = mel(_warp(700 * np.expm1(edges / 1127), options))
    left, centre, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    bins = mel(np.arange(options.fft_size // 2) * options.sample_frequency / options.fft_size)
    filters = np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)).clip(0)
    if not filters.any(axis=1).all():
        raise UserError(f"num-mel-bins={options.num_mel_bins} is too many for this frame length: a filter is empty")
    return filters.astype(np.float32)


def _warp(hertz: np.ndarray, options: MelOptions) -> np.ndarray:
    """Kaldi's VTLN: divide by the warp factor in the middle of the band, and keep both of its ends in place."""
    factor, low, high = options.vtln_warp, options.low_freq, options.top_freq
    vtln_high = options.vtln_high if options.vtln_high >= 0 else options.vtln_high + options.sample_frequency / 2
    lower, upper = options.vtln_low * max(1, factor), vtln_high * min(1, factor)
    if not (low < options.vtln_low and lower < upper and vtln_high < high):
        raise UserError(f"VTLN by {factor:g} needs low-freq < vtln-low < vtln-high < high-freq")
    return np.interp(hertz, [low, lower, upper, high], [low, lower / factor, upper / factor, high])


def liftered_dct(options: MfccOptions) -> np.ndarray:
    """(cepstra, mel bins)."""
    order, bins = np.arange(options.num_ceps)[:, None], options.num_mel_bins
    dct = np.sqrt(np.where(order, 2, 1) / bins) * np.cos(np.pi / bins * (np.arange(bins) + 0.5) * order)
    if lifter := options.cepstral_lifter:
        dct *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
    return dct.astype(np.float32)

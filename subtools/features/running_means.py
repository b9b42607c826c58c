"""The compiled loops of online and sliding CMVN."""

import numpy as np

from subtools.kernels import kernel


@kernel
def online(
    frames: np.ndarray,
    first: int,
    window: np.ndarray,
    total: np.ndarray,
    speaker: np.ndarray,
    everyone: np.ndarray,
    size: int,
    speaker_frames: int,
    global_frames: int,
    norm_vars: bool,
) -> np.ndarray:
    """The frames from `first` on, normalised. They are added to the statistics `window` and `total`."""
    dim = frames.shape[1]
    result = np.empty((len(frames) - first, dim), np.float32)
    for time in range(first, len(frames)):
        frame, out = frames[time], result[time - first]
        leaving, is_full = frames[max(time - size, 0)], time >= size
        for power in range(2):
            in_window, in_total = window[power], total[power]
            for i in range(dim):
                new, old = np.float64(frame[i]), np.float64(leaving[i]) if is_full else 0.0
                if power:
                    new, old = new * new, old * old
                in_window[i] += new - old
                in_total[i] += new
        total[0, dim] += 1

        own = min(time + 1, size)
        from_speaker = min(size - own, speaker_frames, speaker[0, dim])
        from_global = min(size - own - from_speaker, global_frames)
        a = 1 / (own + from_speaker + from_global)
        b = a * from_speaker / speaker[0, dim] if from_speaker else 0.0
        c = a * from_global / everyone[0, dim]
        if norm_vars:
            for i in range(dim):
                mean = a * window[0, i] + b * speaker[0, i] + c * everyone[0, i]
                square = a * window[1, i] + b * speaker[1, i] + c * everyone[1, i]
                out[i] = (frame[i] - mean) / np.sqrt(max(square - mean * mean, 1e-20))
        else:
            for i in range(dim):
                out[i] = frame[i] - (a * window[0, i] + b * speaker[0, i] + c * everyone[0, i])
    return result


@kernel
def sliding(
    frames: np.ndarray, times: np.ndarray, starts: np.ndarray, stops: np.ndarray, norm_vars: bool
) -> np.ndarray:
    """The frames at `times`, each normalised by those from its start to its stop. The windows never move back."""
    dim = frames.shape[1]
    result, sums, squares = np.empty((len(times), dim), np.float32), np.zeros(dim), np.zeros(dim)
    start = stop = starts[0]
    for row, time in enumerate(times):
        for sign, first, last in ((1.0, stop, stops[row]), (-1.0, start, starts[row])):
            for other in range(first, last):
                for i in range(dim):
                    sums[i] += sign * frames[other, i]
                    squares[i] += sign * frames[other, i] * frames[other, i]
        start, stop = starts[row], stops[row]
        share = 1 / (stop - start)
        for i in range(dim):
            result[row, i] = frames[time, i] - share * sums[i]
        for i in range(dim if norm_vars else 0):
            variance = max(share * squares[i] - (share * sums[i]) ** 2, 1e-10)
            result[row, i] *= (stop - start > 1) / np.sqrt(variance)
    return result

"""Usage: equalise.py DATA OUT

Copies DATA with a random equaliser and gain on each utterance. Every speaker of this corpus used one device, so an
error rate that rises on the copy has come from recognising devices.
"""

import shutil
import sys
import zlib
from pathlib import Path

import numpy as np

from subtools.data.audio import FULL_SCALE, write_wav
from subtools.data.directory import DataDir
from subtools.data.utterances import read_audio
from subtools.errors import exit_on_error
from subtools.files import staged

RATE = 16000
BANDS = 62.5 * 2 ** np.arange(8)  # Hz: octaves up to 8 kHz.
BAND_DB, GAIN_DB = 8, 10  # Either way.


def equalised(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = (len(samples) // 4096 + 2) * 4096  # With room for the filter to ring.
    octaves = np.log2(np.fft.rfftfreq(size, 1 / RATE).clip(1))
    decibels = np.interp(octaves, np.log2(BANDS), rng.uniform(-BAND_DB, BAND_DB, len(BANDS)))
    decibels += rng.uniform(-GAIN_DB, GAIN_DB)
    filtered = np.fft.irfft(np.fft.rfft(samples, size) * 10 ** (decibels / 20), size)[: len(samples)]
    return filtered / max(1, np.abs(filtered).max() / (FULL_SCALE - 1))  # Quieter, where it would clip.


def main(source: Path, out: Path) -> None:
    data = DataDir.read(source, ["wav.scp", "utt2spk"])
    files = {utt: out.absolute() / "wav" / f"{utt}.wav" for utt in data.utterances}
    for utt, audio in read_audio(data):
        samples = equalised(np.concatenate(list(audio.blocks(RATE))), np.random.default_rng(zlib.crc32(utt.encode())))
        with staged(files[utt]) as partial:
            write_wav(partial, samples, RATE)
            if files[utt].exists() and files[utt].read_bytes() == partial.read_bytes():
                shutil.copystat(files[utt], partial)  # So that its embedding stays up to date.
    DataDir(out, data.tables | {"wav.scp": {utt: str(file) for utt, file in files.items()}}).write(out)


if __name__ == "__main__":
    with exit_on_error():
        main(*map(Path, sys.argv[1:]))

"""Audio in which an encoder or a low rate has left some band empty."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, arrays, assert_same_arrays, splits, subtools, voice, write
from hypothesis import given
from numpy.testing import assert_array_equal

from subtools.data.sounds import SampleStream, sound_blocks

NARROW = voice(1, rate=8000)
WIDENED = soxr.resample(NARROW / 32768, 8000, RATE)


def fbank(name, samples, rate, **options):
    soundfile.write(name, samples, rate, **options)
    write("d/wav.scp", {"u": name})
    subtools("feats", "fbank", "--compress=false", "d")
    return arrays("d/feats.scp")


def samples_of(sound, rate=None):
    return np.concatenate(list(sound_blocks(sound, rate, RATE)))


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.wav"])
def test_no_band_lies_below_the_noise_of_16_bits(name):
    floor = fbank("16.wav", WIDENED, RATE)["u"][:, -3:].mean()
    assert fbank(name, *((NARROW, 8000) if name == "a.wav" else (WIDENED, RATE)))["u"][:, -3:].mean() > floor + 1


@pytest.mark.parametrize("subtype", ["FLOAT", "PCM_24", "PCM_32"])
def test_finer_samples_give_what_their_16_bit_copy_gives(subtype):
    rounded = np.rint(WIDENED * 32768).astype(np.int16)
    assert_same_arrays(fbank("a.wav", WIDENED, RATE, subtype=subtype), fbank("16.wav", rounded, RATE), 0.01)
    assert np.mean(samples_of(WIDENED) != rounded) < 1e-3


@given(pieces=splits(NARROW))
def test_live_pieces_get_the_noise_of_their_file(pieces):
    soundfile.write("a.wav", NARROW, 8000)
    stream = SampleStream(RATE)
    blocks = [block for piece in pieces for block in stream.accept(piece, 8000)]
    assert_array_equal(np.concatenate([*blocks, stream.finish()]), samples_of(Path("a.wav")))


def test_digital_silence_stays_silent():
    assert not samples_of(np.pad(NARROW, (0, 8000)), 8000)[-7000:].any()

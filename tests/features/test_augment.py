from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soundfile
from helpers import RATE, relative_rms, voice
from hypothesis import given
from hypothesis import strategies as st

from subtools.errors import UserError
from subtools.features.augment import Augmenter, AugmentOptions

CLEAN = voice(0.5).astype(np.float32)


def sound(path, samples, rate=RATE):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)


def tone(hertz, seconds=1.0, rate=RATE):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def results(count, **options):
    augment = Augmenter(AugmentOptions(**{"share": 1} | options), RATE)
    return [augment(CLEAN, np.random.default_rng(seed)) for seed in range(count)]


def pitch_and_snr(noisy):
    added = noisy - CLEAN
    return 2 * int(np.abs(np.fft.rfft(added)).argmax()), -20 * np.log10(relative_rms(noisy, CLEAN))


def test_each_kind_in_musan_has_its_own_snr():
    for name, hertz in {"noise/free-sound/a.wav": 500, "music/fma/b.wav": 1000, "speech/librivox/c.wav": 1500}.items():
        sound(f"musan/{name}", tone(hertz))
    Path("musan/music/fma/ANNOTATIONS").write_text("b rock")
    noisy = results(30, noise="musan", noise_snr=[0, 0], music_snr=[7, 7], speech_snr=[15, 15], voices=[1, 1])
    assert {(hertz, round(snr)) for hertz, snr in map(pitch_and_snr, noisy)} == {(500, 0), (1000, 7), (1500, 15)}


def test_babble_is_several_voices():
    sound("musan/speech/a.wav", np.random.default_rng(0).normal(0, 0.1, 20 * RATE))
    for noisy in results(3, noise="musan", speech_snr=[20, 20], voices=[4, 4]):
        assert pitch_and_snr(noisy)[1] == pytest.approx(20 - 10 * np.log10(4), abs=0.3)


@pytest.mark.parametrize(
    ("name", "seconds", "rate", "channels"), [("é b.WAV", 0.1, RATE, 1), ("a.flac", 2, 44100, 2), ("a.ogg", 1, 8000, 1)]
)
def test_any_audio_serves_as_noise(name, seconds, rate, channels):
    sound(f"my noise/{name}", np.stack([tone(700, seconds, rate)] * channels, axis=1), rate)
    Path(f"my noise/._{name}").write_bytes(b"resource fork")
    for noisy in results(4, noise="my noise", noise_snr=[5, 5]):
        assert noisy.dtype == np.float32
        assert pitch_and_snr(noisy) == (700, pytest.approx(5, abs=0.01))


@given(delay=st.integers(0, 500), length=st.integers(1, 12000), sign=st.sampled_from([1, -1]))
def test_reverberation_is_a_convolution_that_keeps_time_and_loudness(delay, length, sign):
    response = np.random.default_rng(0).normal(0, 0.05, delay + length) * np.exp(-np.arange(delay + length) / 1500)
    response[delay] = 0.9
    sound("RIRS_NOISES/simulated_rirs/smallroom/Room001/a.wav", sign * response)
    sound("RIRS_NOISES/pointsource_noises/noise.wav", tone(300))
    expected = scipy.signal.convolve(CLEAN, response)[delay : delay + len(CLEAN)]
    for wet in results(3, reverb="RIRS_NOISES"):
        assert relative_rms(wet, expected * np.linalg.norm(CLEAN) / np.linalg.norm(expected)) < 0.03


def test_the_share_is_divided_between_noise_and_reverberation():
    sound("noise/a.wav", tone(500))
    sound("rooms/a.wav", [0.5, 0, 0.25])
    gains = np.array(
        [np.linalg.norm(one) / np.linalg.norm(CLEAN) for one in results(300, noise="noise", reverb="rooms")]
    )
    assert np.isclose(gains, 1, atol=1e-4).mean() == pytest.approx(0.5, abs=0.08)
    assert np.mean([one is CLEAN for one in results(300, noise="noise", share=0.6)]) == pytest.approx(0.4, abs=0.08)


def test_silence_stays_finite():
    sound("silent/a.wav", np.zeros(100))
    sound("loud/a.wav", tone(500))
    assert all((one == CLEAN).all() for one in results(8, noise="silent", reverb="silent"))
    augment = Augmenter(AugmentOptions(noise="loud", reverb="loud", share=1), RATE)
    assert not any(augment(0 * CLEAN, np.random.default_rng(seed)).any() for seed in range(8))


def test_bad_folders_are_refused_before_any_use():
    def check():
        return Augmenter(AugmentOptions(noise="noise"), RATE).check()

    with pytest.raises(UserError, match="noise: no such folder"):
        check()
    Path("noise").mkdir()
    with pytest.raises(UserError, match="no audio files"):
        check()
    sound("noise/a.wav", tone(500))
    before = check()
    sound("noise/b.wav", tone(500))
    assert check() != before
    Path("noise/b.wav").write_bytes(Path("noise/b.wav").read_bytes()[:999])
    with pytest.raises(UserError, match=r"noise/b\.wav: truncated"):
        check()


@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "a.ogg"])
@pytest.mark.parametrize("kind", ["noise", "reverb"])
def test_truncation_is_found_in_any_coding(kind, name):
    sound(file := Path("sounds", name), voice(3))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10])
    with pytest.raises(UserError, match=f"{name}: truncated"):
        Augmenter(AugmentOptions(**{kind: "sounds"}), RATE).check()

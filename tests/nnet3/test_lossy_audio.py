import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, subtools, table, write


@pytest.mark.parametrize(
    ("suffix", "rate", "options"),
    [("mp3", RATE, {"compression_level": 0.88, "bitrate_mode": "CONSTANT"}), ("wav", 8000, {})],
)
def test_kaldis_model_understands_audio_with_an_empty_band(imported, an4_data, suffix, rate, options):
    wavs, text = dict(list(table(an4_data / "train/wav.scp").items())[::30]), table(an4_data / "train/text")
    for utt, wav in wavs.items():
        samples = soxr.resample(soundfile.read(wav, dtype=np.float32)[0], RATE, rate)
        soundfile.write(f"{utt}.{suffix}", samples, rate, **options)
    write("d/wav.scp", {utt: f"{utt}.{suffix}" for utt in wavs})
    write("d/text", {utt: text[utt] for utt in wavs})
    subtools("asr", "decode", imported, "d", "out")
    assert float(subtools("asr", "wer", "d", "out").split()[1]) < 15  # Without a noise floor, over 50.

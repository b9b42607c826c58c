"""Audio with little or nothing in it, through the commands."""

import numpy as np
import pytest
import soundfile
from commands import command, set_up
from helpers import RATE, refused, subtools, table, voice, write

EMPTY = {"s0-0": voice(0.005), "s0-1": voice(0.05), "s1-0": np.zeros(RATE, np.int16), "s1-1": voice() // 3000}


def test_every_trial_scores_and_every_utterance_gets_a_line(trained, recogniser):
    set_up(trained, recogniser)
    for name, samples in EMPTY.items():
        soundfile.write(f"audio/{name}.wav", samples, RATE)
    write("data/text", table("data/text") | {"1é0": ""})
    for name in ("trials", "embed", "score", "eval", "backend", "score", "compute", "tune", "decode", "wer"):
        subtools(*command(name))
        if name == "score":
            assert np.isfinite(np.loadtxt("out/scores", usecols=2)).sum() == 6
    hypotheses = table("out/decoded/text")
    assert hypotheses.keys() == table("data/text").keys() and hypotheses["0é0"] == hypotheses["0é1"] == ""
    assert subtools("asr", "transcribe", "asr/model", "audio/s0-0.wav") == "\n"


@pytest.mark.parametrize("name", ["prepare", "supervision"])
def test_training_audio_below_a_frame_is_skipped_up_to_a_limit(trained, recogniser, name, tmp_path):
    set_up(trained, recogniser)
    soundfile.write("audio/s0-0.wav", voice(0.005), RATE)
    assert "over 5%" in refused(*command(name))
    for file in ("wav.scp", "utt2spk", "text"):
        rows = table(f"data/{file}")
        write(f"data/{file}", rows | {f"more{number}": rows["1é1"] for number in range(20)})
    assert "skipped 1 of 24" in subtools(*command(name))
    assert [table(file) for file in tmp_path.glob("data/log/*.skipped")] == [{"0é0": "shorter than one frame"}]

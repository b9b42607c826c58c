import shutil
import sys
from pathlib import Path
from subprocess import run

import numpy as np
import pytest
import soundfile
import soxr
from helpers import RATE, arrays, make_data, refused, relative_rms, subtools, table, voice, write

from subtools import load
from subtools.errors import UserError


@pytest.fixture(scope="module")
def calibrated(trained, tmp_path_factory):
    """A folder with a model, and the data and embeddings of its held-out speakers."""
    folder = tmp_path_factory.mktemp("calibrated")
    model, dev = shutil.copytree(trained / "exp/model", folder / "model"), make_data(folder / "dev", 5, 5, 2)
    write(dev / "utt2spk", {utt: f"new-{speaker}" for utt, speaker in table(dev / "utt2spk").items()})
    subtools("data", "trials", dev, dev / "trials")
    subtools("speaker", "embed", model, trained / "data", folder / "known")
    subtools("speaker", "embed", model, dev, folder / "new")
    subtools("speaker", "backend", "--held-out", dev, folder / "new", model, trained / "data", folder / "known")
    return folder


@pytest.fixture
def wavs(calibrated):
    return table(calibrated / "dev/wav.scp")


def test_verify_prints_the_score_that_score_writes(calibrated, wavs):
    model, new = calibrated / "model", calibrated / "new"
    enrolments = {"one": "s0-0", "three": "s0-0 s0-1 s0-2"}
    write("enrolments", enrolments)
    Path("trials").write_text("one s0-3\none s3-3\nthree s0-3\nthree s3-3\n")
    subtools("speaker", "score", "--spk2utt=enrolments", model, "trials", new, new, "scores")
    for name, test, score in np.loadtxt("scores", str):
        files = [wavs[utt] for utt in [*enrolments[name].split(), test]]
        printed, decision = subtools("speaker", "verify", model, *files).split(None, 1)
        assert float(printed) == pytest.approx(float(score), abs=0.006)
        assert decision == ("same speaker\n" if test == "s0-3" else "different speakers\n")
    assert "different" in subtools("speaker", "verify", "--p-target=1e-30", model, wavs["s0-0"], wavs["s0-3"])
    Path("trials").write_text("two s0-3\n")
    assert "no line for two" in refused("speaker", "score", "--spk2utt=enrolments", model, "trials", new, new, "scores")


def test_paths_and_arrays_embed_as_the_command_does(calibrated, wavs):
    model, expected = load(calibrated / "model"), arrays(calibrated / "new/xvector.scp")["s1-1"]
    floats, integers = soundfile.read(wavs["s1-1"])[0], soundfile.read(wavs["s1-1"], dtype="int16")[0]
    odd_name = shutil.copy(wavs["s1-1"], "touch run; 'a':12 |")
    for audio in (wavs["s1-1"], odd_name, Path(odd_name), floats, integers, np.column_stack([floats, 0 * floats])):
        assert relative_rms(model.embed(audio), expected) < 1e-5
    assert not Path("run").exists()
    assert relative_rms(model.embed(soxr.resample(floats, RATE, 44100), 44100), expected) < 0.1
    assert np.isfinite([model.embed(np.zeros(length)) for length in (0, 10, RATE)]).all()

    same, other = model.verify(floats, wavs["s1-2"]), model.verify([floats, wavs["s1-0"]], wavs["s4-2"])
    assert same and same.same_speaker and not other and other.score < 0 < same.score
    assert model.verify(wavs["s1-2"], integers).score == pytest.approx(same.score, abs=1e-3)
    with pytest.raises(UserError, match="at least one recording"):
        model.verify([], floats)
    with pytest.raises(UserError, match="no option beam"):
        load(calibrated / "model", beam=1)


def test_no_decision_without_speech_or_calibration(calibrated, model, wavs):
    soundfile.write("silence.wav", np.zeros(RATE), RATE)
    soundfile.write("click.wav", voice(0.4), RATE)
    soundfile.write("noise.wav", np.random.default_rng(0).normal(0, 0.1, 2 * RATE), RATE)
    verify, speech = ("speaker", "verify", calibrated / "model"), wavs["s0-0"]
    assert "silence.wav: 0.00 s of speech" in refused(*verify, "--min-speech=0", "silence.wav", "silence.wav")
    assert "too little to verify" in refused(*verify, speech, "click.wav")
    assert "speaker" in subtools(*verify, "--min-speech=0.1", speech, "click.wav")
    assert "noise.wav: a steady noise" in refused(*verify, "noise.wav", "noise.wav")
    assert "none.wav: No such file" in refused(*verify, speech, "none.wav")
    assert "at least two" in refused(*verify, speech)
    assert "between 0 and 1" in refused(*verify, "--p-target=1", speech, speech)
    assert "backend: mean, PLDA, calibration" in subtools("model", "info", calibrated / "model")
    assert "not calibrated" in refused("speaker", "verify", model, speech, speech)
    assert subtools("speaker", "verify", "--threshold=0.5", model, speech, speech) == "1.00 same speaker\n"


def test_verify_starts_without_the_slow_imports(calibrated, wavs):
    command = [sys.executable, "-X", "importtime", "-m", "subtools", "speaker", "verify", calibrated / "model"]
    result = run([*command, wavs["s0-0"], wavs["s0-1"]], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported and not imported & {"torch", "scipy.optimize", "scipy.signal"}

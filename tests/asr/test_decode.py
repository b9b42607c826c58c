import json
import shutil
import sys
from pathlib import Path
from subprocess import run

import numpy as np
import pytest
import soundfile
from helpers import RATE, arrays, refused, relative_rms, subtools, table, write
from numpy.testing import assert_allclose

from subtools.asr.wer import count_errors


def decode(model, data, *flags):
    subtools("asr", "decode", *flags, model, data, "out")
    return table("out/text")


@pytest.mark.parametrize(
    "flags", [[], ["--nj=2", "--frames-per-chunk=1"], ["--ivector-per-chunk"], ["--precision=fp32"]], ids=" ".join
)
def test_new_speakers_are_recognised(recogniser, model, flags):
    assert decode(model, recogniser / "test", *flags) == table(recogniser / "test/text")


def test_a_copied_model_needs_only_audio_and_no_torch(recogniser, model, tmp_path):
    shutil.copytree(model, "moved")
    write("data/wav.scp", table(recogniser / "test/wav.scp"))
    before = sorted(tmp_path.glob("moved/**/*"))
    code = "import sys; sys.modules['torch'] = None; from subtools.cli import main; main()"
    run([sys.executable, "-c", code, "asr", "decode", "moved", "data", "out"], check=True)
    assert table("out/text") == table(recogniser / "test/text")
    assert sorted(tmp_path.glob("moved/**/*")) == before


def test_outputs_depend_on_neither_jobs_nor_chunks(recogniser, model):
    subtools("asr", "compute", model, recogniser / "test", "whole")
    subtools("asr", "compute", "--nj=3", "--frames-per-chunk=20", model, recogniser / "test", "chunked")
    whole, chunked = arrays("whole/output.scp"), arrays("chunked/output.scp")
    for utt, path in table(recogniser / "test/wav.scp").items():
        assert len(whole[utt]) == -(-((soundfile.info(path).frames - 400) // 160 + 1) // 3)
        assert_allclose(chunked[utt], whole[utt], atol=1e-4, rtol=0)


@pytest.mark.parametrize("has_dot_products", [True, False])
def test_int8_is_the_default_only_where_the_cpu_is_made_for_it(recogniser, model, monkeypatch, has_dot_products):
    monkeypatch.setattr("subtools.inference.engines.cpu_has", lambda *_: has_dot_products)
    outputs = {}
    for precision in ("auto", "fp32", "int8"):
        subtools("asr", "compute", f"--precision={precision}", model, recogniser / "test", precision)
        outputs[precision] = arrays(f"{precision}/output.scp")["s0-0"]
    assert np.array_equal(outputs["auto"], outputs["int8" if has_dot_products else "fp32"])
    assert has_dot_products or 1e-4 < relative_rms(outputs["int8"], outputs["fp32"]) < 0.1


def test_a_recording_of_many_pieces(recogniser, model):
    wavs, text = table(recogniser / "test/wav.scp"), table(recogniser / "test/text")
    samples = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in wavs.values()])
    soundfile.write("long.wav", np.tile(samples, 10), RATE)
    write("data/wav.scp", {"long": "long.wav"})
    errors = count_errors({"long": " ".join([*text.values()] * 10)}, decode(model, "data"))
    assert errors.insertions == errors.deletions == 0 and errors.rate < 3


def test_audio_with_nothing_in_it_still_gets_a_line(model):
    for name, samples in {"none": 100, "frame": 400, "silence": RATE}.items():
        soundfile.write(f"{name}.wav", np.zeros(samples, np.int16), RATE)
    write("data/wav.scp", {name: f"{name}.wav" for name in ("none", "frame", "silence")})
    assert decode(model, "data") == {"frame": "", "none": "", "silence": ""}
    subtools("asr", "compute", model, "data", "out")
    assert {utt: len(matrix) for utt, matrix in arrays("out/output.scp").items()} == {
        "frame": 1,
        "none": 0,
        "silence": 33,
    }


def test_another_graph_and_a_changed_graph_are_used(recogniser, model):
    for word in ("ab", "cd"):
        write("text", {"a": word, "b": f"{word} {word}"})
        subtools("asr", "lm", "text", "lm.arpa")
        subtools("asr", "graph", model, recogniser / "lang", "lm.arpa", "--out=graph")
        assert set(" ".join(decode(model, recogniser / "test", "--graph=graph").values()).split()) == {word}


def test_outputs_of_another_model_are_refused(recogniser, model):
    subtools("asr", "compute", model, recogniser / "test", "outputs")
    other = Path(shutil.copytree(model, "other"))
    (other / "model.json").write_text(json.dumps(json.loads((model / "model.json").read_text()) | {"id": "other"}))
    assert "from another model" in refused("asr", "tune", other, recogniser / "test", "outputs")


def test_refusals(recogniser, model):
    test = recogniser / "test"
    assert "would replace its transcripts" in refused("asr", "decode", model, test, test)
    write("refs/text", {"u": "mine"})
    assert "not from this command" in refused("asr", "decode", model, test, "refs")
    assert "needs a GPU" in refused("asr", "compute", "--precision=bf16", model, test, "out")
    assert "--beam" in refused("asr", "decode", "--beam=-1", model, test, "out")
    assert "no decoding graph" in refused("asr", "decode", "--graph=nowhere", model, test, "out")
    assert "this command is for speaker" in refused("speaker", "embed", model, test, "out")
    for name in ("network.onnx", "global_cmvn.stats", "extractor/final.ie"):
        shutil.copytree(model, "damaged", dirs_exist_ok=True)
        with open(f"damaged/{name}", "r+b") as file:  # noqa: PTH123
            file.truncate(100)
        assert name in refused("asr", "compute", "--precision=fp32", "damaged", test, "out")

"""Inputs as people really bring them give every command the result of the clean ones."""

import contextlib
import os
import shutil
import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from commands import COMMANDS, command, results, set_up
from helpers import RATE, arrays, assert_same_arrays, script, subtools, table, voice, write

from subtools.data.folders import from_folder, read_sets
from subtools.jobs.config import QueueConfig

ODD = "my 'é$(touch hacked) \"dir"


def outcome(data="data", nj=1, mess=lambda file: None):
    for name in COMMANDS:
        subtools(*command(name, data, nj))
        for file in {"trials": ["out/trials"], "embed": ["out/xvectors/xvector.scp"]}.get(name, ()):
            mess(Path(file))
    assert not Path("hacked").exists()
    return {name: value for name, value in results(data).items() if name != "out/trials"}


@pytest.fixture(scope="module")
def clean(trained, recogniser, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("clean")):
        set_up(trained, recogniser, "plain")
        return outcome("plain")


def assert_same(found, expected):
    assert sum(isinstance(name, tuple) for name in expected) > 30 and "out/scores" in expected
    assert [str(name)[:50] for name in expected if found.get(name) != expected[name]] == []


def save_carelessly(file):
    lines = file.read_text().splitlines()[:: 1 if file.name == "trials" else -1]
    text = "\ufeff\r\n" + "  \r\n\r\n".join(line.replace(" ", "\t", 1) for line in lines)
    file.write_text(text.replace(" a", "\u00a0a").replace(" c", "\u3000c") if file.name == "text" else text)


def test_careless_tables_odd_paths_any_format_and_too_many_jobs(trained, recogniser, clean):
    set_up(trained, recogniser, ODD)
    forms = ["FLAC PCM_24", "WAVEX FLOAT", "NIST PCM_16", "WAV PCM_16"]
    wavs = table(f"{ODD}/wav.scp")
    for (utt, wav), form in zip(wavs.items(), forms):
        container, subtype = form.split()
        samples, wavs[utt] = soundfile.read(wav)[0], f"audio/{utt} {ODD}.{container}"
        soundfile.write(wavs[utt], np.c_[samples, samples[::-1]], RATE, subtype, format=container)
    streamed = bytearray(Path(wavs[utt]).read_bytes())
    struct.pack_into("<I", streamed, 40, 0xFFFFFFFF)
    Path("audio/streamed.wav").write_bytes(streamed)
    write(f"{ODD}/wav.scp", wavs | {utt: "cat audio/streamed.wav |"})
    for file in Path(ODD).iterdir():
        save_carelessly(file)
    assert_same(outcome(ODD, 50, save_carelessly), clean)


def test_segments_that_run_to_the_end(trained, recogniser, clean):
    set_up(trained, recogniser, "cut")
    wavs, segments = table("cut/wav.scp"), {}
    for number, (utt, wav) in enumerate(wavs.items()):
        samples = np.r_[voice(0.25), soundfile.read(wav, dtype=np.int16)[0]]
        soundfile.write(wav, samples, RATE)
        segments[utt] = f"r{utt} 0.25 {len(samples) / RATE + 0.49 if number % 2 else -1}"
    write("cut/wav.scp", {f"r{utt}": wav for utt, wav in wavs.items()})
    write("cut/segments", segments)
    assert_same(outcome("cut"), clean)


def test_archives_in_any_form(trained, recogniser):
    set_up(trained, recogniser)
    subtools(*command("mfcc"))
    stored = arrays("data/feats.scp")
    kaldiio.save_ark("compressed.ark", stored, "compressed.scp", compression_method=2)
    feats = arrays("compressed.scp")
    kaldiio.save_ark("plain.ark", feats, "plain.scp")
    kaldiio.save_ark("double.ark", {utt: rows.astype(float) for utt, rows in feats.items()}, "double.scp")
    kaldiio.save_ark("text.ark", feats, "text.scp", text=True)
    kaldiio.save_ark("range.ark", {utt: np.vstack([rows[:5], rows, rows]) for utt, rows in feats.items()}, "range.scp")
    write("range.scp", {utt: f"{entry}[5:{len(feats[utt]) + 4}]" for utt, entry in table("range.scp").items()})
    forms = [table(f"{form}.scp") for form in ("compressed", "double", "text", "range")]
    write("mixed.scp", {utt: form[utt] for utt, form in zip(feats, forms, strict=True)})
    found = {}
    for name in ("plain", "mixed"):
        write(f"{name}/feats.scp", table(f"{name}.scp"))
        shutil.copy("data/utt2spk", name)
        for step in ("validate", "cmvn-stats", "vad", "ivector train", "ivector extract"):
            subtools(*command(step, name))
        subtools(*command("compute", name), "--precision=fp32")
        subtools("feats", "apply-cmvn-sliding", f"scp:{name}/feats.scp", "ark,scp:slid.ark,slid.scp")
        scripts = [f"{name}/cmvn", f"{name}/vad", "out/outputs/output", "out/ivectors/ivector_online", "slid"]
        found[name] = [arrays(f"{scp}.scp") for scp in scripts]
    for actual, expected in zip(found["mixed"], found["plain"]):
        assert_same_arrays(actual, expected, 2e-3)


def test_inference_needs_no_utt2spk_and_counts_what_it_converts(trained, recogniser):
    set_up(trained, recogniser)
    Path("data/utt2spk").unlink()
    soundfile.write("audio/s0-0.wav", np.c_[voice(rate=44100), voice(rate=44100)], 44100)
    for name in ("embed", "compute", "decode", "fbank"):
        assert "1 resampled from 44100 Hz; 1 taken from the first of several channels" in subtools(*command(name))


def test_text_and_paths_are_utf8_under_any_locale(trained, recogniser):
    set_up(trained, recogniser)
    shutil.copytree("audio", "voices/Zoë 语")
    write("text", {"Zoë_语-s0-0": "é 语"})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run(*arguments, **options):
        return script("subtools", *arguments, env=ascii_only, encoding="utf-8", **options)

    run("data", "from-folder", "voices", "né")
    run(*command("embed", "né"))
    assert "Zoë_语-s0-0" in table("out/xvectors/xvector.scp")
    assert "Zoë_语-s0-0" in run("asr", "wer", "text", "data/text", status=1).stderr


def test_settings_pasted_from_a_web_page():
    Path("plain.yaml").write_text(text := "task: speaker\ntraining:\n  epochs: 3\n")
    Path("pasted.yaml").write_text(text.replace(" ", "\xa0"))
    assert subtools("config", "pasted.yaml") == subtools("config", "plain.yaml")
    assert QueueConfig.parse("command\xa0qsub\xa0-cwd", "queue.conf").command == ["qsub", "-cwd"]


def test_a_corpus_whose_sets_have_capitals():
    for file in (Path("corpus/Train/ann/1.wav"), Path("corpus/TEST/bob/1.wav")):
        file.parent.mkdir(parents=True)
        file.touch()
    sets = read_sets(Path("corpus"), Path("data"), from_folder)
    assert {name: data.utterances for name, data in sets.items()} == {"train": ["ann-1"], "test": ["bob-1"]}

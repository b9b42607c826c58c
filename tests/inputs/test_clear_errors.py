"""Whichever command meets a bad input says what is wrong in a line or two, and changes nothing."""

import errno
import itertools
import os
import pickle
import resource
import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from commands import COMMANDS, TRAINING, command, files, set_up
from helpers import RATE, refused, run, subtools, table, voice, write

WAV, UTT = Path("audio/s1-1.wav"), "1é1"  # The last to be read.
READ_AUDIO = ["validate", "fbank", "mfcc", "from-config", "embed", "compute", "decode", "prepare", "supervision"]
READ_FEATURES = ["validate", "vad", "cmvn-stats", "ivector train", "ivector extract", "compute", "decode"]


@pytest.fixture(autouse=True)
def workspace(in_tmp_path, trained, recogniser):
    set_up(trained, recogniser)


def assert_refused(arguments, *parts):
    before, message = files(), refused(*arguments)
    error = message[message.index("subtools: error: ") :]
    assert all(part in error for part in parts) and error.count("\n") <= 2, (arguments, message)
    assert {path: content for path, content in files().items() if path in before or path.parts[1] != "data"} == before


def with_line(name, value):
    write(f"data/{name}", table(f"data/{name}") | {UTT: value})


AUDIO_FAULTS = {
    "No such file": WAV.unlink,
    "empty": lambda: WAV.write_bytes(b""),
    "truncated": lambda: WAV.write_bytes(WAV.read_bytes()[:-100]),
    "sph2pipe": lambda: WAV.write_bytes(b"NIST_1A\n 1024\nsample_coding -s26 pcm,embedded-shorten-v2.00"),
    "NaN": lambda: soundfile.write(WAV, np.r_[voice() / 32768, np.nan], RATE, "FLOAT"),
    "outside the limits": lambda: soundfile.write(WAV, voice(), 999),
}


@pytest.mark.parametrize("cause", AUDIO_FAULTS)
def test_bad_audio(cause):
    AUDIO_FAULTS[cause]()
    is_typical = cause in ("truncated", "NaN")  # Of what is found on opening a file, and on reading it.
    for name in (*READ_AUDIO, *TRAINING) if is_typical else ("validate", "fbank"):
        assert_refused(command(name), cause, str(WAV), UTT)
    assert_refused(["asr", "transcribe", "asr/model", WAV], cause, str(WAV))
    assert_refused(["speaker", "verify", "--threshold=0", "speaker/model", WAV, WAV], cause, str(WAV))


def test_a_failing_command():
    with_line("wav.scp", f"(cat {WAV}; exit 3) |")
    for name in READ_AUDIO:
        assert_refused(command(name), "status 3", UTT)


def test_a_segment_far_outside_its_recording():
    write("data/segments", {utt: f"{utt} 0 {9 if utt == UTT else -1}" for utt in table("data/wav.scp")})
    for name in READ_AUDIO:
        assert_refused(command(name), f"segments: utterance {UTT} ends at 9 s")


def test_an_utterance_over_the_limit():
    soundfile.write(WAV, voice(), 1000)
    WAV.write_bytes(WAV.read_bytes()[:40] + bytes(4))
    os.truncate(WAV, 25 * 3600 * 2000)  # It takes no room.
    for name in READ_AUDIO:
        assert f"{UTT} is over the limit of 24 hours" in refused(*command(name))


@pytest.mark.parametrize(("line", "cause"), [(f"{UTT} x\n".encode(), "duplicate id"), (b"caf\xe9 x\n", "not UTF-8")])
def test_bad_tables(line, cause):
    for name in ("trials", "embed", "compute", "decode", "mfcc"):
        subtools(*command(name))
    for name in ("wav.scp", "utt2spk", "text", "feats.scp"):
        Path("data", name).write_bytes(Path("data", name).read_bytes() + line)
    for name in (COMMANDS | TRAINING).keys() - {"score", "eval"}:
        assert_refused(command(name), f":5: {cause}", "data/")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\0BFM " + struct.pack("<bibi", 4, 9, 4, 12) + np.full(108, np.nan, "<f4").tobytes(), "NaN"),
        (b"PKL" + pickle.dumps(np.zeros((9, 12))), "pickled"),
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 12), "truncated"),
    ],
    ids=["NaN", "pickled", "truncated"],
)
def test_bad_archives(content, cause):
    for name in ("mfcc", "trials", "embed", "compute"):
        subtools(*command(name))
    Path("bad.ark").write_bytes(b"u " + content)
    Path("data/wav.scp").unlink()
    for scp in ("data/feats.scp", "out/xvectors/xvector.scp", "out/outputs/output.scp"):
        write(scp, dict.fromkeys(table(scp), "bad.ark:2"))
    for name in (*READ_FEATURES, "backend", "score", "tune"):
        assert_refused(command(name), "bad.ark", cause)
    assert_refused(["feats", "apply-cmvn-sliding", "ark:bad.ark", "ark:out.ark"], "bad.ark", cause)


def test_features_of_another_kind_and_no_audio():
    kaldiio.save_ark("a.ark", dict.fromkeys(table("data/wav.scp"), np.ones((99, 7), np.float32)), "data/feats.scp")
    Path("data/wav.scp").unlink()
    for name in ("embed", "compute", "decode", "prepare", "supervision"):
        assert_refused(command(name), "feats.scp", "no wav.scp to compute from")
    assert_refused(command("ivector extract"), "feats.scp", "7")


def test_results_of_other_audio():
    for name in ("embed", "decode"):
        subtools(*command(name))
    unchanged = ["data", "unchanged", "out/xvectors", "out/decoded"]
    subtools(*unchanged)
    soundfile.write(WAV, voice(), RATE)
    for name, folder in (("embed", "xvectors"), ("decode", "decoded")):
        assert_refused(unchanged, f"out/{folder}: made before the audio of {UTT} changed")
        subtools(*command(name))
    subtools(*unchanged)
    with_line("wav.scp", "cat audio/s0-0.* |")  # Neither this nor audio that has gone can be checked.
    Path("audio/s0-1.wav").unlink()
    subtools(*unchanged)


def test_a_folder_whose_name_is_not_utf8():
    assert "is not UTF-8; rename that" in refused(*command("embed")[:-1], "caf\udce9")


def test_unknown_options():
    for name in COMMANDS | TRAINING:
        assert "--nonsense" in refused(*command(name), "--nonsense=1")


def test_a_device_that_is_not_there():
    for name in ("embed", "compute", "decode", *TRAINING):
        assert_refused([*command(name), "--gpu-id=99"], "GPU")


def run_within(room, *arguments):
    """As on a disk that is nearly full: no file may grow past `room` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status, _, message = run(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Traceback" not in message and not list(Path().rglob("*.partial"))
    assert not status or os.strerror(errno.EFBIG) in message or "is the disk full?" in message, message
    return status


@pytest.mark.parametrize("room", [20, 1500])
def test_a_full_disk(room):
    for name in COMMANDS:
        before = files()
        if run_within(room, *command(name)):
            assert before.items() <= files().items(), name
            subtools(*command(name))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_fills_during_training():
    subtools(*command("prepare"))
    assert run_within(6000, *command("train speaker"), "--set=training.epochs=200", "--set=monitor={log_every: 1}")
    assert Path("out/exp/metrics.jsonl").read_text() and not Path("out/exp/model").exists()


@pytest.mark.parametrize("room", [1000, 5000])
def test_a_disk_that_fills_while_a_graph_is_built(recogniser, room):
    """At the clean copy of the language model, and at its FST."""
    words = [first + second for first in "abcd" for second in ("", *"abcd")]
    unigrams = "".join(f"-1 {word} -1\n" for word in ("<s>", "</s>", *words))
    bigrams = "".join(f"-{1 + n % 7} {pair[0]} {pair[1]}\n" for n, pair in enumerate(itertools.product(words, words)))
    Path("lm").write_text(f"\\data\\\nngram 1=22\nngram 2=400\n\\1-grams:\n{unigrams}\\2-grams:\n{bigrams}\\end\\\n")
    before = files()
    assert run_within(room, "asr", "graph", "asr/model", recogniser / "lang", "lm")
    assert files() == before

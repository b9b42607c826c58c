import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import unavailable
from helpers import RATE, relative_rms, voice, write
from numpy.testing import assert_allclose, assert_array_equal

from subtools.data.directory import DataDir
from subtools.data.utterances import read_audio
from subtools.errors import UserError

SAMPLES = voice(3)


def read(entry, segments=None, **options):
    write("d/wav.scp", {"r": entry})
    if segments:
        write("d/segments", segments)
    audio = {utt: np.concatenate(list(a.blocks(RATE, **options))) for utt, a in read_audio(DataDir.read(Path("d")))}
    return audio if segments else audio["r"]


def saved(name="a.wav", samples=SAMPLES / 32768, rate=RATE, **options):
    soundfile.write(name, samples, rate, **options)
    return Path(name)


@pytest.mark.parametrize(
    ("container", "subtype", "error"),
    [
        *[("WAV", subtype, 0) for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
        *[(container, "PCM_16", 0) for container in ("WAVEX", "FLAC", "NIST", "AIFF", "RF64", "W64", "AU")],
        ("WAVEX", "FLOAT", 0),
        ("WAV", "PCM_U8", 0.1),
        ("WAV", "ULAW", 0.03),
        ("WAV", "ALAW", 0.03),
        ("NIST", "ULAW", 0.03),
        ("OGG", "VORBIS", 0.2),
        ("OGG", "OPUS", 0.2),
        ("MP3", "MPEG_LAYER_III", 0.2),
    ],
)
def test_formats_are_read_whole_and_refused_when_cut(container, subtype, error):
    file = saved("audio.BIN", format=container, subtype=subtype)
    assert relative_rms(read(file), SAMPLES) <= error + 3e-4
    content = file.read_bytes()
    file.write_bytes(content[: len(content) * 4 // 5])
    with pytest.raises(UserError, match=r"wav\.scp: r: audio\.BIN: truncated|audio\.BIN: .*(truncated|cannot be read)"):
        read(file)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
def test_wav_written_to_a_stream_is_read_to_the_end(size, subtype):
    content = bytearray(saved(subtype=subtype).read_bytes())
    struct.pack_into("<I", content, 4, size)
    struct.pack_into("<I", content, content.index(b"data") + 4, size)
    Path("a.wav").write_bytes(content)
    assert_allclose(read("a.wav"), SAMPLES, atol=1)
    assert_allclose(read("cat a.wav |"), SAMPLES, atol=1)


def test_chunks_around_the_samples_are_not_audio():
    content = saved(samples=SAMPLES).read_bytes()
    Path("a.wav").write_bytes(content[:12] + b"JUNK\3\0\0\0abc\0" + content[12:] + b"LIST\4\0\0\0INFO")
    assert_array_equal(read("a.wav"), SAMPLES)


def test_a_path_is_never_shell_text():
    assert_array_equal(read(saved("é $(touch hacked) 'a\" b.WAV", SAMPLES, format="WAV")), SAMPLES)
    assert not Path("hacked").exists()


def test_wav_inside_an_archive():
    content = saved(samples=SAMPLES).read_bytes()
    Path("wav.ark").write_bytes(b"r " + content + b"s " + content)
    assert_array_equal(read("wav.ark:2"), SAMPLES)


def test_other_rates_are_resampled():
    time = np.arange(44100) / 44100
    tone = read(saved(samples=0.25 * np.sin(2000 * np.pi * time), rate=44100))
    assert_allclose(tone[200:-200], 8192 * np.sin(2000 * np.pi * np.arange(RATE) / RATE)[200:-200], atol=3)


def test_first_channel_unless_one_is_chosen():
    file = saved(samples=np.stack([SAMPLES, -SAMPLES], axis=1))
    assert_array_equal(read(file), SAMPLES)
    assert_array_equal(read(file, channel=1), -SAMPLES)
    with pytest.raises(UserError, match="no channel 2"):
        read(file, channel=2)
    assert_array_equal(read(file, {"u": "r 0 -1 1"})["u"], -SAMPLES)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_segments_run_their_recordings_command_once(name):
    saved(name, SAMPLES)
    cut = read(f"echo ran >> runs; cat {name} |", {"c": "r 0.5 1", "b": "r 2 -1", "a": "r 2.5 3.4"})
    assert_array_equal(cut["c"], SAMPLES[8000:16000])
    assert_array_equal(cut["b"], SAMPLES[32000:])
    assert_array_equal(cut["a"], SAMPLES[40000:])
    assert Path("runs").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ("1 3.6", "segments: utterance u ends at 3.6 s, but recording r lasts 3.00 s"),
        ("4 -1", "starts at 4 s"),
        *[(times, "expected a start and a later end") for times in ("2 1", "-1 2", "0 nan", "0 inf", "0,5 1", "0 1 A")],
    ],
)
def test_bad_segments(times, message):
    with pytest.raises(UserError, match=message):
        read(saved(), {"u": f"r {times}"})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "missing.wav", "missing.wav: No such file"),
        (lambda: Path("a.wav").touch() or "a.wav", "empty"),
        (lambda: saved(samples=np.zeros(0)), "no samples"),
        (lambda: saved(samples=np.array([0, np.nan]), subtype="FLOAT"), "NaN"),
        (
            lambda: (
                Path("a.sph").write_bytes(b"NIST_1A\n 1024\nsample_coding -s26 pcm,embedded-shorten-v2.00") and "a.sph"
            ),
            "sph2pipe",
        ),
        (lambda: Path("a.m4a").write_bytes(b"\0\0\0 ftypM4A " * 9) and "a.m4a", "ffmpeg"),
        (lambda: f"cat {saved()}; echo oops >&2; exit 3; true |", "status 3: oops"),
        (lambda: f"(cat {saved()}; false) | cat |", "status 1"),
        (lambda: f"head -c 5000 {saved()} |", "truncated"),
    ],
)
def test_bad_audio(make, message):
    with pytest.raises(UserError, match=message):
        read(make())


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "IMA_ADPCM"])
def test_segments_of_codings_that_cannot_seek(subtype):
    whole = read(file := saved(subtype=subtype))
    cut = read(file, {"a": "r 1 2", "b": "r 0.5 1.5", "c": "r 2 2.5"})
    for utt, (start, stop) in {"a": (16000, 32000), "b": (8000, 24000), "c": (32000, 40000)}.items():
        assert_array_equal(cut[utt], whole[start:stop])


@pytest.mark.parametrize(("suffix", "delay"), [("m4a", 0), ("aac", 1024), ("webm", 0)])
def test_what_phones_and_browsers_record_goes_through_ffmpeg(monkeypatch, suffix, delay):
    if not shutil.which("ffmpeg"):
        unavailable("needs ffmpeg")
    file = Path(f"concat:$(a) b.{suffix.upper()}").absolute()
    subprocess.run(["ffmpeg", "-loglevel", "error", "-i", saved(), "-movflags", "faststart", file], check=True)
    assert relative_rms(read(file)[delay:][: len(SAMPLES)], SAMPLES) < 0.2
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 4 // 5])
    with pytest.raises(UserError, match="truncated or damaged"):
        read(file)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="needs ffmpeg; install it"):
        read(file)


def encoded(*options):
    if not shutil.which("ffmpeg"):
        unavailable("needs ffmpeg")
    source = saved(samples=np.append(SAMPLES, np.zeros(RATE, SAMPLES.dtype)) / 32768)
    subprocess.run(["ffmpeg", "-y", "-loglevel", "error", "-i", source, *options, "encoded"], check=True)
    return Path("encoded").read_bytes()


@pytest.mark.parametrize(
    ("options", "copies"),
    [
        ("-f mp3 -write_xing 0 -q:a 4", 1),
        ("-f mp3 -write_xing 0", 1),
        ("-f mp3", 2),
        ("-f adts -write_id3v2 1", 1),
    ],
)
def test_streams_that_do_not_state_their_length_are_read_to_the_end(options, copies):
    Path("audio").write_bytes(encoded(*options.split()) * copies)
    assert 0 <= len(read("audio")) / RATE - 4 * copies < 0.3


def test_an_mp3_that_states_its_length_needs_no_ffmpeg(monkeypatch):
    Path("a.mp3").write_bytes(encoded("-f", "mp3") + b"TAG".ljust(128))
    monkeypatch.setenv("PATH", "")
    assert len(read("a.mp3")) == 4 * RATE


def test_joined_ogg_files_do_not_pass_for_their_first_part():
    Path("audio").write_bytes(encoded("-f", "ogg") + encoded("-f", "ogg"))
    with pytest.raises(UserError, match="several streams"):
        read("audio")

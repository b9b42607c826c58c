import contextlib
import io
import subprocess
import sys
import time
from pathlib import Path

import kaldiio
import numpy as np
import soundfile
from hypothesis import strategies as st

from subtools import cli

ROOT = Path(__file__).parent.parent
RATE = 16000


def run(*arguments):
    """Run a subtools command in this process; returns its status, output and messages."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.execute([str(argument) for argument in arguments])
    out.seek(0)
    return status, out.read(), err.getvalue()


def subtools(*arguments):
    """Run a command that must succeed, and return all that it printed."""
    status, out, err = run(*arguments)
    assert status == 0, err
    return out + err


def refused(*arguments):
    """Run a command that must fail without a traceback, and return its message."""
    status, _, err = run(*arguments)
    assert status != 0
    assert "Traceback" not in err
    return err


def script(name, *arguments, status=0, **options):
    """Run one of the checkout's scripts, or with name "subtools" the command, in a process of its own."""
    program = [sys.executable, "-m", "subtools"] if name == "subtools" else [ROOT / name]
    result = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def voice(seconds=1.0, pitch=120.0, seed=0, rate=RATE):
    """A buzz that comes and goes over faint noise, as 16-bit samples."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    buzz = sum(np.sin(2 * np.pi * k * pitch * time + rng.uniform(0, 6)) / k for k in range(1, 15))
    envelope = np.sin(2 * np.pi * 1.5 * time + rng.uniform(0, 6)).clip(-0.5) + 0.5
    return (2000 * buzz * envelope + rng.normal(3, 4, len(time))).astype(np.int16)


def make_data(path, speakers=3, takes=2, seconds=1.0):
    wavs, utt2spk = {}, {}
    (audio := path.with_name(f"{path.name}_audio")).mkdir(parents=True)
    for speaker in range(speakers):
        for take in range(takes):
            utt = f"s{speaker}-{take}"
            wavs[utt], utt2spk[utt] = audio / f"{utt}.wav", f"s{speaker}"
            soundfile.write(wavs[utt], voice(seconds + 0.13 * take, 100 * 1.2**speaker, speaker * takes + take), RATE)
    write(path / "wav.scp", wavs)
    write(path / "utt2spk", utt2spk)
    return path


def write(path, table):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{key} {value}\n" for key, value in table.items()), encoding="utf-8")


def table(path):
    return {key: value for key, _, value in (line.partition(" ") for line in Path(path).read_text().splitlines())}


def arrays(path):
    """Read an .scp or .ark with kaldiio, not with our own reader."""
    return dict(kaldiio.load_scp(str(path)) if str(path).endswith(".scp") else kaldiio.load_ark(str(path)))


def snapshot(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def relative_rms(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def assert_same_arrays(actual, expected, tolerance):
    assert expected and actual.keys() == expected.keys()
    for key in expected:
        assert relative_rms(actual[key], expected[key]) <= tolerance, key


def splits(array):
    """A strategy for all the ways to cut an array into pieces, empty ones included."""
    return st.lists(st.integers(0, len(array)), max_size=12).map(lambda cuts: np.split(array, sorted(cuts)))


def kaldi_conf(options):
    """An option file from a section of a model's metadata."""
    return "".join(f"--{name}={str(value).lower()}\n" for name, value in options.items() if name != "type")

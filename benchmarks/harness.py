"""What the benchmarks share: a place to work, their input, and timing a whole command."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import kaldiio
import numpy as np
import soundfile

ROOT = Path(__file__).absolute().parent.parent


@contextmanager
def workspace(description: str, hours: float) -> Iterator[argparse.Namespace]:
    """Parse the command line, and work in an empty folder with subtools and Kaldi on PATH."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("audio", type=lambda path: Path(path).absolute(), help="a folder with 16 kHz WAV files")
    parser.add_argument("--hours", type=float, default=hours, help="the files are repeated to make this much")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with empty_folder():
        yield arguments


@contextmanager
def empty_folder() -> Iterator[None]:
    """Work there, with subtools and Kaldi on PATH."""
    kaldi = [str(Path(folder).absolute()) for folder in filter(None, [os.environ.get("KALDI_BIN")])]
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], *kaldi])
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("steps").symlink_to(ROOT / "steps")
        yield


def wav_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.suffix.lower() == ".wav")


def make_data(path: Path, files: list[Path], hours: float) -> None:
    """A data directory of at least one file, in which each folder of audio is a speaker."""
    speakers: dict[str, dict[str, Path]] = {}
    seconds = 0.0
    for number, file in enumerate(itertools.cycle(files)):
        speaker = f"{number // len(files):03d}-{file.parent.name}"
        speakers.setdefault(speaker, {})[f"{speaker}-{number:07d}"] = file
        if (seconds := seconds + soundfile.info(file).duration) >= hours * 3600:
            break
    rows = sorted((utt, speaker, file) for speaker, utts in speakers.items() for utt, file in utts.items())
    path.mkdir(parents=True)
    (path / "wav.scp").write_text("".join(f"{utt} {file}\n" for utt, _, file in rows))
    (path / "utt2spk").write_text("".join(f"{utt} {speaker}\n" for utt, speaker, _ in rows))
    (path / "spk2utt").write_text("".join(f"{name} {' '.join(utts)}\n" for name, utts in sorted(speakers.items())))


def shell(line: str, cores: str = "") -> tuple[float, float, float]:
    """Run a line of bash; returns its wall seconds, CPU seconds and peak megabytes."""
    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        # GNU time, because a child of this process would count our memory as its own.
        command = ["time", "--format=%M", f"--output={peak.name}", "bash", "-e", "-o", "pipefail", "-c", line]
        command = ["taskset", "--cpu-list", cores, *command] if cores else command
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(f"failed: {line}\n{log.read().decode()[-2000:]}")
        return wall, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024


def difference(ours: str, theirs: str) -> float:
    """The largest relative RMS difference of an utterance, between two rspecifiers in the same order."""
    with kaldiio.ReadHelper(ours) as left, kaldiio.ReadHelper(theirs) as right:
        gaps = [
            np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-20) if utt == other else np.inf
            for (utt, a), (other, b) in zip(left, right, strict=True)
        ]
    return float(np.max(gaps))  # Python's max would pass over a NaN.

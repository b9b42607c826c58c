"""Times what each training process does with a million utterances: check that they are prepared, and draw a batch.

The files are hard links to half a second of audio, laid out as VoxCeleb2's. Chunks are as much shorter than 2 s as
they are shorter than its utterances, so an epoch has as many chunks.
"""

import os
import shlex
import statistics
import sys
from pathlib import Path

import soundfile
from harness import ROOT, shell, workspace

UTTERANCES, PER_SPEAKER, PER_VIDEO = int(os.environ.get("UTTERANCES", 1_000_000)), 167, 7
CONFIG = ROOT / "egs/voxceleb/conf/resnet34.yaml"
SETTINGS = ["examples.chunk_frames=12", "augment={noise: noise}"]
FIRST_BATCH = f"""
import gc
from pathlib import Path
import numpy as np
from subtools.jobs.dispatch import Jobs
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import prepare
from subtools.speaker.sampler import ChunkReader, Sampler

gc.set_threshold(100_000)  # As the subtools command does.
config = SpeakerConfig.read(Path({str(CONFIG)!r}), {SETTINGS})
examples = prepare(config, Path("data"), Jobs())
read, rng = ChunkReader(config, examples), np.random.default_rng(0)
for chunk in Sampler(examples.training_frames(), config.examples.chunk_frames, 0).draw(0, 256):
    read(chunk, rng)
"""


def make_inputs(audio: Path) -> None:
    samples, rate = soundfile.read(min(file for file in audio.rglob("*") if file.suffix.lower() == ".wav"))
    for name in ("data", "noise"):
        Path(name).mkdir()
    soundfile.write("noise/noise.wav", samples, rate)
    with Path("data/wav.scp").open("w") as wavs, Path("data/utt2spk").open("w") as speakers:
        for number in range(UTTERANCES):
            speaker, take = divmod(number, PER_SPEAKER)
            utt = f"id{speaker:05d}/21Uxsk56V{take // PER_VIDEO:02d}/{take:05d}.wav"
            file = Path("voxceleb2/dev/wav", utt).absolute()
            if take % PER_VIDEO == 0:
                file.parent.mkdir(parents=True)
            if take == 0:
                soundfile.write(first := file, samples[: rate // 2], rate)
            else:
                file.hardlink_to(first)
            wavs.write(f"{utt} {file}\n")
            speakers.write(f"{utt} {utt[:7]}\n")


with workspace(__doc__, hours=0) as arguments:
    make_inputs(arguments.audio)
    flags = [f"--set={setting}" for setting in SETTINGS]
    wall, cpu, megabytes = shell(shlex.join(["subtools", "speaker", "prepare", "--nj=2", *flags, str(CONFIG), "data"]))
    print(f"Preparing {UTTERANCES:,} utterances, once: {wall:.1f} s, {cpu:.1f} CPU s, {megabytes:.0f} MB", flush=True)
    _, *runs = (shell(shlex.join([sys.executable, "-c", FIRST_BATCH])) for _ in range(1 + arguments.repeats))
    wall, cpu, megabytes = map(statistics.median, zip(*runs))
    print(f"From start to first batch: {wall:.1f} s, {cpu:.1f} CPU s, {megabytes:.0f} MB")

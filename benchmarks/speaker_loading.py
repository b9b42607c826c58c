"""How many 2-second training chunks one process makes in a second, from archives and from augmented audio.

The noises and the rooms are synthetic, in the layouts of MUSAN and RIRS_NOISES. The babble is the given audio.
"""

import os
import statistics
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import soundfile
from harness import make_data, wav_files, workspace

from subtools.jobs.dispatch import Jobs
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.examples import prepare
from subtools.speaker.task import SpeakerTask

RATE, STEPS = 16000, 5
AUGMENT = {"noise": "musan", "reverb": "RIRS_NOISES"}
CASES = {
    "Archives": {},
    "Archives, SpecAugment": {"spec_augment": {}},
    "WAV, noise or reverberation on 60%": {"augment": AUGMENT},
    "WAV, noise or reverberation on all": {"augment": AUGMENT | {"share": 1}},
}


def make_sounds(speech: Path) -> None:
    rng = np.random.default_rng(0)
    for folder in ("musan/noise", "musan/music", "RIRS_NOISES/simulated_rirs"):
        Path(folder).mkdir(parents=True)
    Path("musan/speech").symlink_to(speech)
    for number, reverberation_time in enumerate(np.linspace(0.2, 1.5, 20)):
        for kind in ("noise", "music"):
            soundfile.write(f"musan/{kind}/{number}.wav", rng.normal(0, 0.1, 20 * RATE), RATE)
        decay = 1000 ** (-np.arange(2 * RATE) / RATE / reverberation_time)
        soundfile.write(f"RIRS_NOISES/simulated_rirs/{number}.wav", rng.normal(0, 0.1, 2 * RATE) * decay, RATE)


with workspace(__doc__, hours=0.3) as arguments:
    make_data(Path("data"), wav_files(arguments.audio), arguments.hours)
    make_sounds(arguments.audio)
    print("| Source | Chunks a CPU second | Chunks a second |\n| --- | --- | --- |")
    for name, settings in CASES.items():
        shared = {
            "frontend": {"features": {"type": "fbank", "num_mel_bins": 80}},
            "examples": {"speeds": [0.9, 1, 1.1]},
        }
        config = SpeakerConfig.parse({"task": "speaker"} | shared | settings, name)
        task, times = SpeakerTask(config, prepare(config, Path("data"), Jobs(1))), []
        for repeat in range(arguments.repeats + 1):
            cpu, wall = time.process_time(), time.perf_counter()
            count = sum(task.batch(repeat * STEPS + step, 0, 1).size for step in range(STEPS))
            times.append((time.process_time() - cpu, time.perf_counter() - wall))
        print(f"| {name} |", *(f"{count / statistics.median(column):,.0f} |" for column in zip(*times[1:])))

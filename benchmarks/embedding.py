"""Times `subtools speaker embed` with the model in $MODEL, and takes its memory, on recordings of growing length."""

import os
import shlex
from pathlib import Path

import soundfile
from harness import make_data, race, wav_files, workspace

model = shlex.quote(str(Path(os.environ["MODEL"]).absolute()))
with workspace(__doc__, hours=1) as arguments:
    make_data(Path("many"), wav_files(arguments.audio), arguments.hours)
    files = [line.split(None, 1)[1] for line in Path("many/wav.scp").read_text().splitlines()]
    for name, parts in (("short", files[:1]), ("long", files)):
        with soundfile.SoundFile(f"{name}.wav", "w", 16000, 1) as joined:
            for file in parts:
                joined.write(soundfile.read(file, dtype="int16")[0])
        Path(name).mkdir()
        Path(name, "wav.scp").write_text(f"{name} {name}.wav\n")
    labels = {"short": "One short file", "many": f"{arguments.hours:g} h of short files"}
    labels["long"] = f"One file of {arguments.hours:g} h"
    lines = {name: f"subtools speaker embed --omp-num-threads 1 {model} {name} out" for name in labels}
    print("| Audio | Wall s | CPU s | MB |\n| --- | --- | --- | --- |")
    for name, timing in race(lines, arguments.repeats, dict.fromkeys(lines, "rm -rf out")).items():
        print(f"| {labels[name]} | {timing.wall:.2f} | {timing.cpu:.2f} | {timing.megabytes:.0f} |")

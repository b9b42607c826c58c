"""Usage: stream.py MODEL DATA OUT.json. A live client, which writes the texts and the CPU seconds of each piece."""

import json
import sys
import time
import wave
from pathlib import Path

import subtools

PIECE = 0.18  # Seconds, as in Kaldi.


def main(model: str, data: Path, out: Path) -> None:
    recogniser, seconds, texts = subtools.load(model), [], {}
    wavs = dict(line.split(maxsplit=1) for line in (data / "wav.scp").read_text().splitlines())
    for _, *utts in map(str.split, (data / "spk2utt").read_text().splitlines()):
        stream = recogniser.stream()
        for utt in utts:
            with wave.open(wavs[utt]) as file:
                while piece := file.readframes(round(PIECE * file.getframerate())):
                    started = time.thread_time()
                    stream.accept(piece, file.getframerate())
                    stream.current()
                    seconds.append(time.thread_time() - started)
            texts[utt] = stream.finish()
    out.write_text(json.dumps({"texts": texts, "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))

"""Usage: prepare_data.py CORPUS DATA

Synthesises whatever audio CORPUS lacks, and writes DATA/train, DATA/dev and DATA/test, which share no speaker.
"""

import sys
from pathlib import Path

import numpy as np
from synthesiser import LEXICON, RATE, Voice

from subtools.data.audio import write_wav
from subtools.data.backups import save_files
from subtools.data.directory import DataDir
from subtools.data.tables import format_table
from subtools.errors import exit_on_error
from subtools.files import staged

SPEAKERS = {"train": range(120), "test": range(120, 150), "dev": range(150, 170)}
TAKES = 8


def prepare(speakers: range, corpus: Path, out: Path) -> None:
    wavs, utt2spk, text = {}, {}, {}
    for speaker in speakers:
        voice = Voice.random(np.random.default_rng(speaker))
        for take in range(1, TAKES + 1):
            rng = np.random.default_rng([speaker, take])
            words = list(rng.choice(list(LEXICON), rng.integers(4, 8)))
            utt = f"voice{speaker:03d}-{take}"
            path = corpus.absolute() / f"voice{speaker:03d}" / f"{utt}.wav"
            if not path.exists():
                with staged(path) as partial:
                    write_wav(partial, voice.say(words, rng), RATE)
            wavs[utt], utt2spk[utt], text[utt] = str(path), path.parent.name, " ".join(words)
    DataDir(out, {"wav.scp": wavs, "utt2spk": utt2spk, "text": text}).write(out)


if __name__ == "__main__":
    corpus, data = map(Path, sys.argv[1:])
    with exit_on_error():
        for name, speakers in SPEAKERS.items():
            prepare(speakers, corpus, data / name)
        save_files(data / "local", {"lexicon.txt": format_table(sorted(LEXICON.items()))})

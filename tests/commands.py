"""Every command that reads a data directory, in an order in which each finds what it needs."""

import os
import re
import shutil
from pathlib import Path

from helpers import arrays, table, write

# DATA is the directory, and `speaker` and `asr` hold a tiny.yaml and a trained model each.
COMMANDS = {
    "validate": "data validate DATA",
    "copy": "data copy DATA out/copy",
    "subset": "data subset --shortest DATA 3 out/subset",
    "combine": "data combine out/combined DATA",
    "split": "data split DATA 2",
    "trials": "data trials DATA out/trials",
    "lang": "asr lang out/lang --text DATA",
    "lm": "asr lm DATA out/lm.arpa",
    "embed": "speaker embed JOBS speaker/model DATA out/xvectors",
    "backend": "speaker backend speaker/model DATA out/xvectors",
    "score": "speaker score speaker/model out/trials out/xvectors out/xvectors out/scores",
    "eval": "speaker eval --results out/results.json out/trials out/scores",
    "compute": "asr compute JOBS asr/model DATA out/outputs",
    "tune": "asr tune --max-utterances 1 asr/model DATA out/outputs",
    "decode": "asr decode JOBS asr/model DATA out/decoded",
    "wer": "asr wer --alignments out/per_utt DATA out/decoded",
    "prepare": "speaker prepare JOBS speaker/tiny.yaml DATA",
    "supervision": "asr supervision JOBS --set frontend.ivectors=null asr/tiny.yaml DATA",
    "fbank": "feats fbank JOBS DATA",
    "from-config": "feats from-config JOBS speaker/tiny.yaml DATA",
    "mfcc": "feats mfcc JOBS --num-mel-bins=12 --num-ceps=12 --use-energy=false DATA",
    "vad": "feats vad JOBS DATA",
    "cmvn-stats": "feats cmvn-stats JOBS DATA",
    "ivector train": "ivector train --num-gauss=2 --ivector-dim=2 --pca-dim=4 --num-iters=1 --ubm-iters=1 DATA out/ie",
    "ivector extract": "ivector extract JOBS DATA asr/model/extractor out/ivectors",
    "fix": "data fix DATA",
}
TRAINING = {"train speaker": "train speaker/tiny.yaml DATA out/exp", "train asr": "train asr/tiny.yaml DATA out/exp"}
UTTERANCES = {f"{take}é{speaker}": f"s{speaker}-{take}" for speaker in range(2) for take in range(2)}


def command(name, data="data", nj=1):
    words = (COMMANDS | TRAINING)[name].replace("JOBS", f"--nj={nj}").split()
    return [data if word == "DATA" else word for word in words]


def set_up(trained, recogniser, data="data"):
    """In the working directory. The utterances' ids neither begin with their speakers' nor sort as those do."""
    for task, source in (("speaker", trained), ("asr", recogniser)):
        shutil.copytree(source / "exp/model", f"{task}/model")
        shutil.copy(source / "tiny.yaml", task)
    Path("audio").mkdir()
    for name in ("wav.scp", "utt2spk", "text"):
        rows = table(recogniser / "train" / name)
        rows = {utt: rows[original] for utt, original in sorted(UTTERANCES.items())}
        if name == "wav.scp":
            rows = {utt: shutil.copy(wav, f"audio/{UTTERANCES[utt]}.wav") for utt, wav in rows.items()}
        write(Path(data, name), rows)


def files():
    """All that counts below the working directory, which leaves out logs, locks and backups."""
    found = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {
        path: path.read_bytes()
        for path in found
        if not path.name.endswith(".lock") and {"log", ".backup"}.isdisjoint(path.parts)
    }


def results(data):
    """What the commands have written, whatever the paths and the number of jobs."""
    found = {}
    for path, content in files().items():
        name = str(path).replace(data, "DATA")
        if path.suffix == ".ark":
            step = path.parent.name.split(".")[0].removesuffix(data)
            found |= {(step, key, value.shape, value.tobytes()): True for key, value in arrays(path).items()}
        elif not re.search(r"^audio/|/data/|\.(scp|json)$|/segments$", name):
            found[name] = content
    return found

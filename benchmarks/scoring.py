"""Times PLDA scoring beside ivector-plda-scoring, text in and out, and `speaker verify` with the model in $MODEL.

The embeddings are random, and as many as VoxCeleb1's. Kaldi is given its own already projected and normalised.
"""

import os
import shlex
from pathlib import Path

import kaldiio
import numpy as np
from harness import Timing, print_header, print_row, race, shell, workspace

from subtools.speaker.model import SpeakerModel

DIM, LDA_DIM, TAKES = 256, 200, 120
SPEAKERS = int(os.environ.get("SPEAKERS", 1250))
TRIALS = int(os.environ.get("TRIALS", 10_000_000))


def make_inputs() -> None:
    rng = np.random.default_rng(0)
    utts = [f"id{10000 + number // TAKES}/1zcIwhmdeo4/{number % TAKES:05d}.wav" for number in range(SPEAKERS * TAKES)]
    rows = rng.normal(0, np.linspace(1, 0.1, DIM), (SPEAKERS, DIM)).repeat(TAKES, axis=0).astype(np.float32)
    rows += rng.standard_normal(rows.shape, np.float32)
    kaldiio.save_ark("xvector.ark", dict(zip(utts, rows)), scp="xvector.scp")
    Path("utt2spk").write_text("".join(f"{utt} {utt[:7]}\n" for utt in utts))
    with Path("trials").open("w") as file:  # In runs with one enrolment, as published lists are.
        for first in rng.integers(len(utts), size=TRIALS // 50).tolist():
            file.writelines(f"{utts[first]} {utts[second]}\n" for second in rng.integers(len(utts), size=50).tolist())
    Path("model").mkdir()
    Path("model/weights.safetensors").touch()  # Scoring never runs the network.
    SpeakerModel.describe(Path("model"), None, frontend={}, network={"embedding_dim": DIM}, speakers=())
    Path("plda.yaml").write_text(f"task: speaker\nbackend: {{lda_dim: {LDA_DIM}, shrinkage: 0, speaker_variance: 0}}")
    shell(f"""
        subtools speaker backend --config plda.yaml model . .
        subtools table utt2spk-to-spk2utt utt2spk >spk2utt
        ivector-subtract-global-mean ark:xvector.ark ark:centred.ark
        ivector-compute-lda --dim={LDA_DIM} ark:centred.ark ark:utt2spk lda.mat
        ivector-transform lda.mat ark:centred.ark ark:- | ivector-normalize-length ark:- ark:reduced.ark
        ivector-compute-plda ark:spk2utt ark:reduced.ark plda
    """)


def once(line: str) -> Timing:
    wall, cpu, megabytes = shell(line)
    return Timing(wall, cpu, 0, megabytes)


model = os.environ.get("MODEL") and Path(os.environ["MODEL"]).absolute()
with workspace(__doc__, hours=0) as arguments:
    if model:
        files = sorted(file for file in arguments.audio.rglob("*") if file.suffix.lower() == ".wav")[:2]
        line = shlex.join(["subtools", "speaker", "verify", *map(str, [model, *files])])
        timing = race({"verify": line}, arguments.repeats)["verify"]
        print(f"verify: {timing.wall:.2f} s, {timing.cpu:.2f} CPU s, {timing.megabytes:.0f} MB", flush=True)
    if TRIALS:
        make_inputs()
        theirs = once("ivector-plda-scoring plda ark:reduced.ark ark:reduced.ark trials kaldi_scores")
        ours = once("subtools speaker score model trials . . scores")
        gap = np.abs(np.loadtxt("scores", usecols=2) - np.loadtxt("kaldi_scores", usecols=2)).max()
        print_header()
        print_row(f"{TRIALS:,} trials", "ivector-plda-scoring", theirs, ours, f"{gap:.0e}")

"""PLDA scoring, text in and out.

The embeddings are random, and as many as VoxCeleb1's. Each side trains its own back end, and Kaldi is given its
embeddings already projected and normalised.
"""

from collections.abc import Iterator
from pathlib import Path

import kaldiio
import numpy as np
from contest import Contest, Difference, Peer
from harness import shell
from inputs import Inputs

from subtools.nn.config import XvectorConfig
from subtools.nn.networks import speaker_network
from subtools.speaker.frontend import FrontEnd
from subtools.speaker.model import SpeakerModel

DIM, LDA_DIM, SPEAKERS, TAKES = 256, 200, 1250, 120
TRIALS_FOR_AN_HOUR = 500_000  # About as many as VoxCeleb1-E has.
RUN = 50  # Trials in a row with one enrolment, as in published lists.


def contests(inputs: Inputs) -> Iterator[Contest]:
    rng = np.random.default_rng(inputs.part == "test")
    utts = _make_back_ends(rng, max(round(SPEAKERS * inputs.scale), 2 * LDA_DIM))
    for size in inputs.sizes():
        count = max(round(size.hours * TRIALS_FOR_AN_HOUR), 1)
        pairs = zip(rng.integers(len(utts), size=count).repeat(RUN), rng.integers(len(utts), size=count))
        Path("trials").write_text("".join(f"{utts[first]} {utts[second]}\n" for first, second in pairs))
        shell("tr ' ' '\\n' <trials | subtools table filter /dev/stdin reduced.scp >used.scp")
        kaldi = "ivector-plda-scoring plda scp:used.scp scp:used.scp trials kaldi_scores"
        yield Contest(
            "PLDA scoring",
            size._replace(label=f"{count:,} trials" if size.hours else "One trial"),
            "subtools speaker score model trials . . scores",
            [Peer("Kaldi", kaldi, 4, _difference)],
        )


def _difference() -> Difference:
    gaps = np.loadtxt("scores", usecols=2) - np.loadtxt("kaldi_scores", usecols=2)
    return Difference(np.abs(gaps).max(), 1e-3, "in a score")


def _make_back_ends(rng: np.random.Generator, speakers: int) -> list[str]:
    utts = [f"id{10000 + number // TAKES}/1zcIwhmdeo4/{number % TAKES:05d}.wav" for number in range(speakers * TAKES)]
    rows = rng.normal(0, np.linspace(1, 0.1, DIM), (speakers, DIM)).repeat(TAKES, axis=0).astype(np.float32)
    rows += rng.standard_normal(rows.shape, np.float32)
    kaldiio.save_ark("xvector.ark", dict(zip(utts, rows)), scp="xvector.scp")
    Path("utt2spk").write_text("".join(f"{utt} {utt[:7]}\n" for utt in utts))
    Path("model").mkdir()
    frontend, config = FrontEnd(), XvectorConfig(layers=[{"dim": 8}], embedding_dim=DIM)  # Scoring never runs it.
    network = speaker_network(frontend.features.dim, config)
    SpeakerModel.write(Path("model"), {"network": network}, frontend, config, speakers=())
    Path("plda.yaml").write_text(f"task: speaker\nbackend: {{lda_dim: {LDA_DIM}, shrinkage: 0, speaker_variance: 0}}")
    shell(f"""
        subtools speaker backend --config plda.yaml model . .
        subtools table utt2spk-to-spk2utt utt2spk >spk2utt
        ivector-subtract-global-mean ark:xvector.ark ark:centred.ark
        ivector-compute-lda --dim={LDA_DIM} ark:centred.ark ark:utt2spk lda.mat
        ivector-transform lda.mat ark:centred.ark ark:- | ivector-normalize-length ark:- ark,scp:reduced.ark,reduced.scp
        ivector-compute-plda ark:spk2utt ark:reduced.ark plda
    """)
    return utts

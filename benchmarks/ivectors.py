"""Online CMVN, online i-vectors and the training of their extractor, beside Kaldi, on 40 MFCCs."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import kaldiio
import numpy as np
from contest import Contest, Difference, Peer, Size
from harness import ROOT, difference, make_data, shell
from inputs import Inputs

from subtools.data.tables import read_table
from subtools.speaker.metrics import equal_error_rate, error_rates

MFCC = "subtools feats mfcc --num-mel-bins=40 --num-ceps=40 --use-energy=false --high-freq=-400"
GAUSSIANS, DIM = 512, 100
HELD_OUT = Path("held_out")
EXTRACTOR_HOURS = 0.25  # Both sides extract with one extractor, which is trained on this much.


def contests(inputs: Inputs) -> Iterator[Contest]:
    def features(size: Size) -> Path:
        shell(f"{MFCC} {(data := inputs.data(size))}")
        return data

    shell(f"subtools ivector train --num-iters 4 {features(Size('', EXTRACTOR_HOURS))} extractor")
    shell(f"subtools ivector extract {features(Size('', 0))} extractor out")  # Compiles and caches our loops.
    for size in inputs.sizes():
        yield _extraction(size, data := features(size))
        if size.is_largest:
            yield _cmvn(size, data)
    # Other speakers than those that the extractors are trained on, whichever part that is.
    make_data(HELD_OUT, replace(inputs, part="train").files("speechocean762")[::-1], 0.5)
    shell(f"{MFCC} {HELD_OUT}")
    yield from (_training(size, features(size)) for size in inputs.sizes(1) if size.hours)


def kaldi_flags(extractor: Path) -> list[str]:
    """What Kaldi's binaries need to be told about an extractor's folder."""
    Path("splice.conf").write_text("\n".join((extractor / "splice_opts").read_text().split()))
    files = {"cmvn-config": "online_cmvn.conf", "global-cmvn-stats": "global_cmvn.stats", "lda-matrix": "final.mat"}
    files |= {"diag-ubm": "final.dubm", "ivector-extractor": "final.ie"}
    is_normalised = str((extractor / "online_cmvn_iextractor").exists()).lower()
    flags = ["--splice-config=splice.conf", f"--online-cmvn-iextractor={is_normalised}"]
    return flags + [f"--{flag}={extractor / name}" for flag, name in files.items()]


def _extraction(size: Size, data: Path) -> Contest:
    """Both compress their output, as the step does by default, and the difference includes that."""
    theirs = f"""
        ivector-extract-online2 --num-threads=1 {" ".join(kaldi_flags(Path("extractor")))} \\
          ark:{data}/spk2utt scp:{data}/feats.scp ark:- | copy-feats --compress=true ark:- ark:kaldi.ark
    """
    peer = Peer("Kaldi", theirs, 2, lambda: _worst("scp:out/ivector_online.scp", 0.02))
    ours = f"steps/online/nnet2/extract_ivectors_online.sh --nj 1 {data} extractor out"
    return Contest("Online i-vectors", size, ours, [peer], "rm -rf out kaldi.ark")


def _cmvn(size: Size, data: Path) -> Contest:
    line = f"apply-cmvn-online --spk2utt=ark:{data}/spk2utt extractor/global_cmvn.stats scp:{data}/feats.scp"
    peer = Peer("Kaldi", f"{line} ark:kaldi.ark", None, lambda: _worst("ark:ours.ark", 1e-4))
    return Contest("Online CMVN", size, f"subtools feats {line} ark:ours.ark", [peer], "rm -f ours.ark kaldi.ark")


def _worst(ours: str, limit: float) -> Difference:
    return Difference(difference(ours, "ark:kaldi.ark"), limit, "relative RMS")


def _training(size: Size, data: Path) -> Contest:
    def compare() -> Difference:
        ours, theirs = (_equal_error_rate(HELD_OUT, extractor) for extractor in ("ours", "kaldi"))
        return Difference(max(ours / theirs - 1, 0), 0.2, f"more EER: its {theirs:.1%}, ours {ours:.1%}")

    gaussians = min(GAUSSIANS, round(GAUSSIANS * size.hours))  # Kaldi fails if all of them lack frames.
    theirs = f"{shlex.quote(str(ROOT / 'benchmarks/kaldi_extractor.sh'))} {data} {gaussians} {DIM} kaldi"
    ours = f"subtools ivector train --num-gauss {gaussians} --ivector-dim {DIM} {data} ours"
    return Contest("Training the extractor", size, ours, [Peer("Kaldi", theirs, 2, compare)], "rm -rf ours kaldi")


def _equal_error_rate(data: Path, extractor: str) -> float:
    """By the cosine, over all pairs of the utterances' last i-vectors."""
    shell(f"subtools ivector extract --utts-per-spk-max 1 --compress false {data} {extractor} last")
    utt2spk, stored = read_table(data / "utt2spk"), kaldiio.load_scp("last/ivector_online.scp")
    vectors, speakers = np.array([stored[utt][-1] for utt in utt2spk]), np.array(list(utt2spk.values()))
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pairs = np.triu_indices(len(vectors), 1)
    return equal_error_rate(*error_rates((vectors @ vectors.T)[pairs], (speakers[:, None] == speakers)[pairs]))

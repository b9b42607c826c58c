"""Times online CMVN, i-vector extraction and extractor training beside Kaldi, on the speechocean762 folder.

Kaldi takes minutes to train its extractor. If $EXTRACTOR names a folder, that extractor is kept there; once it is,
later runs use it and leave training out.
"""

import os
import shlex
import shutil
from pathlib import Path

import kaldiio
import numpy as np
from harness import ROOT, Timing, difference, make_data, print_header, print_row, race, shell, wav_files, workspace

from subtools.speaker.metrics import equal_error_rate, error_rates

MFCC = "subtools feats mfcc --num-mel-bins=40 --num-ceps=40 --use-energy=false --high-freq=-400"
GAUSSIANS, DIM = 512, 100
KALDI_EXTRACT = (
    "ivector-extract-online2 --num-threads=1 --cmvn-config=kaldi/online_cmvn.conf --splice-config=splice.conf "
    "--lda-matrix=kaldi/final.mat --global-cmvn-stats=kaldi/global_cmvn.stats --diag-ubm=kaldi/final.dubm "
    "--ivector-extractor=kaldi/final.ie"
)
BACK_END = """
ivector-mean ark:train.ark mean.vec
for set in train test; do
  ivector-subtract-global-mean mean.vec ark:$set.ark ark:- | ivector-normalize-length ark:- ark:$set.unit.ark
done
ivector-compute-lda --dim=60 --total-covariance-factor=0.1 ark:train.unit.ark ark:data/train/utt2spk lda.mat
for set in train test; do
  ivector-transform lda.mat ark:$set.unit.ark ark:- | ivector-normalize-length ark:- ark:$set.lda.ark
done
ivector-compute-plda ark:data/train/spk2utt ark:train.lda.ark plda
cut -d ' ' -f 1,2 trials > pairs
ivector-compute-dot-products pairs ark:test.unit.ark ark:test.unit.ark cosine.scores
ivector-plda-scoring plda ark:test.lda.ark ark:test.lda.ark pairs plda.scores
"""


def equal_error_rates(extractor: str) -> str:
    """Of each utterance's last i-vector, without speaker history, through Kaldi's back ends."""
    for name in ("train", "test"):
        shell(f"subtools ivector extract --utts-per-spk-max 1 --compress false data/{name} {extractor} last")
        kaldiio.save_ark(
            f"{name}.ark", {utt: rows[-1] for utt, rows in kaldiio.load_scp("last/ivector_online.scp").items()}
        )
    shell(BACK_END)
    is_target = np.loadtxt("trials", str, usecols=2) == "target"
    scores = (np.loadtxt(f"{kind}.scores", usecols=2) for kind in ("cosine", "plda"))
    return ", ".join(f"{100 * equal_error_rate(*error_rates(values, is_target)):.2f}" for values in scores)


def time_training(corpus: Path) -> None:
    """Once each, after a small run that compiles our loops."""
    shell(shlex.join(["python", str(ROOT / "egs/speechocean762/local/prepare_data.py"), str(corpus), "data"]))
    shell(f"{MFCC} data/train; {MFCC} data/test")
    shell("subtools data trials --same spk2gender --same spk2age_group data/test trials")
    shell("subtools ivector train --num-gauss 4 --ivector-dim 2 --max-frames 5000 data/train tiny")
    lines = [
        f"{shlex.quote(str(ROOT / 'benchmarks/kaldi_extractor.sh'))} data/train {GAUSSIANS} {DIM} kaldi",
        f"subtools ivector train --num-gauss {GAUSSIANS} --ivector-dim {DIM} data/train ours",
    ]
    theirs, ours = (Timing(wall, cpu, 0, megabytes) for wall, cpu, megabytes in map(shell, lines))
    rates = f"EER by cosine, PLDA: its {equal_error_rates('kaldi')}; ours {equal_error_rates('ours')}"
    print_row("Training", "Kaldi", theirs, ours, rates)


def time_cmvn(data: str, label: str, repeats: int) -> None:
    arguments = f"--spk2utt=ark:{data}/spk2utt kaldi/global_cmvn.stats scp:{data}/feats.scp"
    commands = {"kaldi": "apply-cmvn-online", "ours": "subtools feats apply-cmvn-online"}
    lines = {name: f"{command} {arguments} ark:{name}.ark" for name, command in commands.items()}
    timings = race(lines, repeats, {name: f"rm -f {name}.ark" for name in lines})
    agreement = f"{difference('ark:ours.ark', 'ark:kaldi.ark'):.0e}"
    print_row(f"Online CMVN, {label}", "Kaldi", timings["kaldi"], timings["ours"], agreement)


def time_extraction(data: str, label: str, repeats: int) -> None:
    """Both compress their output, as the step does by default, and the difference includes that."""
    lines = {
        "kaldi": f"{KALDI_EXTRACT} ark:{data}/spk2utt scp:{data}/feats.scp ark:- | "
        "copy-feats --compress=true ark:- ark,scp:kaldi.ark,kaldi.scp",
        "ours": f"steps/online/nnet2/extract_ivectors_online.sh --nj 1 {data} kaldi out",
    }
    timings = race(lines, repeats, {"kaldi": "rm -f kaldi.ark", "ours": "rm -rf out"})
    agreement = f"{difference('scp:out/ivector_online.scp', 'scp:kaldi.scp'):.0e}"
    print_row(f"Extraction, {label}", "Kaldi", timings["kaldi"], timings["ours"], agreement)


kept = Path(os.environ["EXTRACTOR"]).absolute() if "EXTRACTOR" in os.environ else None
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
with workspace(__doc__, hours=10) as arguments:
    print_header()
    if kept and kept.exists():
        shutil.copytree(kept, "kaldi")
    else:
        time_training(arguments.audio)
        if kept:
            shutil.copytree("kaldi", kept)
    Path("splice.conf").write_text(Path("kaldi/splice_opts").read_text().replace(" ", "\n"))
    for name, share in {"huge": 1, "large": 1 / 5, "medium": 1 / 50, "small": 0}.items():
        hours = share * arguments.hours
        make_data(Path(name), wav_files(arguments.audio), hours)
        shell(f"{MFCC} {name}")
        label = f"{hours:g} h" if hours else "one file"
        time_cmvn(name, label, arguments.repeats)
        if name != "huge":
            time_extraction(name, label, arguments.repeats)

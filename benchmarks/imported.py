"""Times imported networks beside Kaldi, from audio to outputs, on one thread.

$KALDI_AN4 names a folder with a small model that Kaldi trained, in chain/, conf/ and extractor/; it gets four times the
audio. $EXTRACTOR names the extractor that benchmarks/ivectors.py keeps. The larger networks have random weights.
"""

import os
from pathlib import Path

import kaldi_networks
import kaldiio
import numpy as np
from harness import difference, make_data, print_header, print_row, race, shell, wav_files, workspace

CHUNKS = (150, 300, 600)
PRECISIONS = {"default": "--omp-num-threads 1", "fp32": "--omp-num-threads 1 --precision fp32"}
RESET = {name: f"rm -rf {name}" for name in PRECISIONS}
CONF = "an4/conf/mfcc_hires.conf"
XVECTOR_MFCC = "--num-mel-bins=30\n--num-ceps=30\n--low-freq=20\n--high-freq=7600\n--snip-edges=false\n"
VAD = "--vad-energy-threshold=5.5\n--vad-proportion-threshold=0.12\n--vad-frames-context=2\n"


def time_tdnnf(label: str, network: str, extractor: str, data: str, repeats: int) -> None:
    """Kaldi's time is that of its best chunk size. The difference is taken with its rule for i-vectors."""
    folder = Path(network).parent
    shell("rm -rf model")
    shell(f"subtools model import-kaldi {network} model --mfcc-config {CONF} --ivector-extractor {extractor}")
    Path("splice.conf").write_text(Path(extractor, "splice_opts").read_text().replace(" ", "\n"))
    cmvn = f"apply-cmvn-online --spk2utt=ark:{data}/spk2utt {folder}/global_cmvn.stats scp:raw.scp ark:- |"
    pipeline = f"""
        compute-mfcc-feats --dither=0 --config={CONF} scp:{data}/wav.scp ark,scp:raw.ark,raw.scp
        ivector-extract-online2 --num-threads=1 --splice-config=splice.conf --cmvn-config={extractor}/online_cmvn.conf \
          --online-cmvn-iextractor={str(Path(extractor, "online_cmvn_iextractor").exists()).lower()} \
          --lda-matrix={extractor}/final.mat --global-cmvn-stats={extractor}/global_cmvn.stats \
          --diag-ubm={extractor}/final.dubm --ivector-extractor={extractor}/final.ie \
          ark:{data}/spk2utt scp:raw.scp ark,scp:ivectors.ark,ivectors.scp
        nnet3-compute --use-gpu=no --frame-subsampling-factor=3 --frames-per-chunk=CHUNK \
          --online-ivectors=scp:ivectors.scp --online-ivector-period=10 {network} \
          '{f"ark:{cmvn}" if (folder / "online_cmvn").exists() else "scp:raw.scp"}' ark:kaldi.ark
    """
    theirs = {f"Kaldi, chunks of {size}": pipeline.replace("CHUNK", str(size)) for size in CHUNKS}
    ours = {name: f"subtools asr compute {flags} model {data} {name}" for name, flags in PRECISIONS.items()}
    timings = race(theirs | ours, repeats, dict.fromkeys(theirs, "rm -f *.ark") | RESET)
    best = min(theirs, key=lambda name: timings[name].cpu)
    for name, line in ours.items():
        shell(f"{line} --ivector-per-chunk --frames-per-chunk {CHUNKS[-1]}")
        agreement = f"{difference(f'scp:{name}/output.scp', 'ark:kaldi.ark'):.0e}"
        print_row(f"{label}, {name}", best, timings[best], timings[name], agreement)


def time_xvector(label: str, repeats: int) -> None:
    Path("mfcc.conf").write_text(XVECTOR_MFCC)
    Path("vad.conf").write_text(VAD)
    kaldi_networks.initialise(kaldi_networks.xvector(), Path("xvector.raw"), shell)
    shell("echo 'output-node name=output input=tdnn6.affine' | nnet3-copy --nnet-config=- xvector.raw extract.raw")
    shell("subtools model import-kaldi xvector.raw xvector --mfcc-config mfcc.conf --vad-config vad.conf")
    pipeline = """
        compute-mfcc-feats --dither=0 --config=mfcc.conf scp:data/wav.scp ark:raw.ark
        compute-vad --config=vad.conf ark:raw.ark ark:vad.ark
        apply-cmvn-sliding --center=true --cmn-window=300 ark:raw.ark ark:- |
          select-voiced-frames ark:- ark,s,cs:vad.ark ark:- |
          nnet3-xvector-compute --min-chunk-size=25 --chunk-size=10000 extract.raw ark:- ark:kaldi.ark
    """
    ours = {name: f"subtools speaker embed {flags} xvector data {name}" for name, flags in PRECISIONS.items()}
    timings = race({"Kaldi": pipeline} | ours, repeats, RESET)
    theirs = np.array([vector for _, vector in kaldiio.load_ark("kaldi.ark")])
    for name in ours:
        vectors = np.array(list(kaldiio.load_scp(f"{name}/xvector.scp").values()))
        mean = theirs.mean(axis=0)  # It is most of a random network's output, so it would hide an error.
        agreement = (
            f"cosine {lowest_cosine(vectors, theirs):.4f}; centred {lowest_cosine(vectors - mean, theirs - mean):.4f}"
        )
        print_row(f"{label}, {name}", "Kaldi", timings["Kaldi"], timings[name], agreement)


def lowest_cosine(left: np.ndarray, right: np.ndarray) -> float:
    return float((np.vecdot(left, right) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)).min())


given = {name: Path(os.environ[variable]).absolute() for name, variable in (("an4", "KALDI_AN4"), ("ie", "EXTRACTOR"))}
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
with workspace(__doc__, hours=0.25) as arguments:
    hours, repeats = arguments.hours, arguments.repeats
    for name, folder in given.items():
        Path(name).symlink_to(folder)
    make_data(Path("data"), wav_files(arguments.audio), hours)
    make_data(Path("more"), wav_files(arguments.audio), 4 * hours)
    kaldi_networks.initialise(kaldi_networks.tdnnf(), Path("tdnnf.raw"), shell)
    print_header()
    time_tdnnf(f"Small TDNN-F, {4 * hours:g} h", "an4/chain/final.mdl", "an4/extractor", "more", repeats)
    time_tdnnf(f"Large TDNN-F, {hours:g} h", "tdnnf.raw", "ie", "data", repeats)
    time_xvector(f"x-vector, {hours:g} h", repeats)

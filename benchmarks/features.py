"""The feature steps, from WAV files to archives. Kaldi compresses them, as we do; torchaudio is spared that."""

from collections.abc import Iterator
from pathlib import Path

from contest import Contest, Difference, Peer, Size
from harness import ROOT, difference, shell
from inputs import Inputs

KINDS = [
    ("80-bin fbank", "fbank", {"num_mel_bins": 80}),
    ("40-dim MFCC", "mfcc", {"num_mel_bins": 40, "num_ceps": 40, "use_energy": False, "high_freq": -400}),
    ("13-dim MFCC", "mfcc", {"use_energy": True}),
]
LIMIT = 2e-2  # Compression alone costs up to half of this.


def contests(inputs: Inputs) -> Iterator[Contest]:
    for work, kind, options in KINDS:
        for size in inputs.sizes():
            yield _contest(work, kind, options, size, inputs.data(size), jobs=1)
    if size.is_largest:
        work, kind, options = KINDS[0]
        yield _contest(f"{work}, 2 jobs on 2 cores", kind, options, size, inputs.data(size), jobs=2)


def _contest(work: str, kind: str, options: dict[str, object], size: Size, data: Path, jobs: int) -> Contest:
    lines = [f"--{name.replace('_', '-')}={str(value).lower()}" for name, value in {"dither": 0, **options}.items()]
    Path("feats.conf").write_text("\n".join(lines))
    shell(f"split --number=l/{jobs} --numeric-suffixes=1 --suffix-length=1 {data}/wav.scp wav.")

    def peer(name: str, job_line: str) -> Peer:
        started = [job_line.replace("JOB", str(job)) for job in range(1, jobs + 1)]
        line = f"{' & '.join(started)} & wait; cat {name}.[1-{jobs}].scp >{name}.scp"
        ours, theirs = f"scp:{data}/feats.scp", f"scp:{name}.scp"
        return Peer(name, line, 3, lambda: Difference(difference(ours, theirs), LIMIT, "relative RMS"))

    kaldi = (
        f"compute-{kind}-feats --config=feats.conf scp:wav.JOB ark:- | "
        "copy-feats --compress=true ark:- ark,scp:Kaldi.JOB.ark,Kaldi.JOB.scp"
    )
    torchaudio = (
        f'python "{ROOT}/benchmarks/torchaudio_features.py" {kind} "{options}" wav.JOB '
        "ark,scp:torchaudio.JOB.ark,torchaudio.JOB.scp"
    )
    return Contest(
        work,
        size,
        f"steps/make_{kind}.sh --nj {jobs} --{kind}-config feats.conf {data}",
        [peer("Kaldi", kaldi), peer("torchaudio", torchaudio)],
        reset=f"rm -rf {data}/data {data}/feats.scp Kaldi.* torchaudio.*",
        cores=jobs,
    )

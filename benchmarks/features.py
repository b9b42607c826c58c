"""Times the feature steps beside Kaldi's binaries, from WAV files to compressed archives, start-up included."""

from pathlib import Path

from harness import difference, make_data, print_header, print_row, race, shell, wav_files, workspace

CASES = [
    ("fbank", "80-bin fbank", "--num-mel-bins=80"),
    ("mfcc", "40-dim MFCC", "--num-mel-bins=40 --num-ceps=40 --use-energy=false --high-freq=-400"),
    ("mfcc", "13-dim MFCC", ""),
]


def time_features(data: str, label: str, nj: int, repeats: int, cases: list[tuple[str, str, str]]) -> None:
    shell(f"split --number=l/{nj} --numeric-suffixes=1 --suffix-length=1 {data}/wav.scp wav.")
    for kind, name, options in cases:
        Path("feats.conf").write_text("\n".join(["--dither=0", *options.split()]))
        kaldi = " ".join(
            f"compute-{kind}-feats --config=feats.conf scp:wav.{job} ark:- | "
            f"copy-feats --compress=true ark:- ark,scp:kaldi.{job}.ark,kaldi.{job}.scp &"
            for job in range(1, nj + 1)
        )
        lines = {
            "kaldi": f"{kaldi} wait; cat kaldi.?.scp > kaldi.scp",
            "ours": f"steps/make_{kind}.sh --nj {nj} --{kind}-config feats.conf {data}",
        }
        reset = {"kaldi": "rm -f kaldi.*", "ours": f"rm -rf {data}/data {data}/feats.scp"}
        timings = race(lines, repeats, reset)
        agreement = f"{difference(f'scp:{data}/feats.scp', 'scp:kaldi.scp'):.0e}"
        print_row(f"{name}, {label}, nj {nj}", "Kaldi", timings["kaldi"], timings["ours"], agreement)


def time_later_steps(data: str, label: str, repeats: int) -> None:
    """On the MFCC that the last case left."""
    feats = f"scp:{data}/feats.scp"
    for name, step, kaldi in [
        ("vad", "compute_vad_decision.sh --nj 1 --vad-config /dev/null", f"compute-vad {feats}"),
        ("cmvn", "compute_cmvn_stats.sh", f"compute-cmvn-stats --spk2utt=ark:{data}/spk2utt {feats}"),
    ]:
        lines = {"kaldi": f"{kaldi} ark:kaldi.ark", "ours": f"steps/{step} {data}"}
        timings = race(lines, repeats, {"ours": f"rm -rf {data}/data/{name}_*"})
        agreement = f"{difference(f'scp:{data}/{name}.scp', 'ark:kaldi.ark'):.0e}"
        print_row(f"{name.upper()} step, {label}", "Kaldi", timings["kaldi"], timings["ours"], agreement)


with workspace(__doc__, hours=5) as arguments:
    make_data(Path("large"), wav_files(arguments.audio), arguments.hours)
    make_data(Path("small"), wav_files(arguments.audio), 0)
    print_header()
    for jobs in (1, 2):
        time_features("large", f"{arguments.hours:g} h", jobs, arguments.repeats, CASES)
    time_later_steps("large", f"{arguments.hours:g} h", arguments.repeats)
    time_features("small", "one file", 1, arguments.repeats, CASES[:1])

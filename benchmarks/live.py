"""Live decoding beside online2-wav-nnet3-latgen-faster, the cold start, and memory and delay over a long recording.

KALDI_MODEL names a folder with a trained TDNN-F: chain/, extractor/, graph/ and conf/mfcc_hires.conf. Its hidden
units are each copied three times. That gives a large network with the trained one's outputs, so that the search has
its usual work and the words can be compared.
"""

import json
import os
import re
import shlex
import shutil
import sys
import time
from pathlib import Path

import numpy as np

PIECE, RATE, COPIES = 0.18, 16000, 3  # Kaldi's default piece, in seconds.
CLIENT = f"python {shlex.quote(str(Path(__file__).absolute()))} --client"
IVECTORS = """--splice-config=splice.conf --cmvn-config=extractor/online_cmvn.conf --lda-matrix=extractor/final.mat
--global-cmvn-stats=extractor/global_cmvn.stats --diag-ubm=extractor/final.dubm --ivector-extractor=extractor/final.ie
--online-cmvn-iextractor={} --max-remembered-frames=1000 --max-count=100"""
ONLINE2 = """online2-wav-nnet3-latgen-faster --mfcc-config=mfcc.conf --ivector-extraction-config=ivectors.conf \
  --cmvn-config=conf/online_cmvn.conf --global-cmvn-stats=chain/global_cmvn.stats --num-threads-startup=1 \
  --frame-subsampling-factor=3 --acoustic-scale=1 --beam=15 --max-active=7000 --lattice-beam=1 \
  chain/final.mdl graph/HCLG.fst ark:data/spk2utt scp:data/wav.scp ark:lattices 2>kaldi.log"""


def widen(text: str) -> str:
    """Of a model in text form. The copies of a unit share its outgoing weights."""

    def repeated(match: re.Match[str], name: str) -> str:
        values = np.array([line.split() for line in match[2].strip().split("\n")], float)
        rows = 1 if name.startswith("output") else COPIES
        if match[1] in ("LinearParams", "Params"):
            columns = 1 if name == "tdnn1.affine" else COPIES
            values = values.repeat(rows, 0).repeat(columns, 1) / columns
        else:
            values = values.repeat(rows, 1)
        return f"<{match[1]}> [ " + "\n".join(" ".join(map(str, row)) for row in values.round(8).tolist()) + " ]"

    def widened(component: str) -> str:
        name = component.split()[0]
        if not name.startswith("output"):
            component = re.sub(r"(?<=Dim> )\d+", lambda dim: str(COPIES * int(dim[0])), component)
        return re.sub(r"<(\w+)>  \[([^\]]*\d[^\]]*)\]", lambda match: repeated(match, name), component)

    before, first, hidden = text.partition("<ComponentName> tdnn1.affine")
    return before + "".join(f"<ComponentName>{widened(part)}" for part in (first + hidden).split("<ComponentName>")[1:])


def client(data: str, precision: str) -> None:
    """Feed each speaker's utterances piece by piece, and ask for the words after every piece."""
    import soundfile

    import subtools

    recogniser, delays, endings, texts = subtools.load("model", precision=precision), [], [], {}
    wavs = dict(line.split(maxsplit=1) for line in Path(data, "wav.scp").read_text().splitlines())
    for _, *utts in map(str.split, Path(data, "spk2utt").read_text().splitlines()):
        stream = recogniser.stream(RATE)
        for utt in utts:
            with soundfile.SoundFile(wavs[utt]) as file:
                while len(piece := file.read(round(PIECE * RATE), "int16")):
                    started = time.thread_time()
                    stream.accept(piece)
                    stream.current()
                    delays.append(time.thread_time() - started)
            started = time.thread_time()
            texts[utt] = stream.finish()
            endings.append(time.thread_time() - started)
    Path(f"{data}.{precision}.json").write_text(json.dumps({"texts": texts, "pieces": delays, "endings": endings}))


def milliseconds(delays: list[float]) -> str:
    return ", ".join(f"{1000 * delay:.1f}" for delay in np.percentile(delays, [50, 99, 100]))


def prepare(source: Path) -> None:
    for folder in ("chain", "extractor", "graph", "conf"):
        shutil.copytree(source / folder, folder, copy_function=shutil.copyfile)
    shell("nnet3-am-copy --binary=false chain/final.mdl narrow.txt")
    Path("wide.txt").write_text(widen(Path("narrow.txt").read_text()))
    Path("ivectors.conf").write_text(
        "\n".join(IVECTORS.format(str(Path("extractor/online_cmvn_iextractor").exists()).lower()).split())
    )
    shell("""nnet3-am-copy wide.txt chain/final.mdl
        xargs -n1 < extractor/splice_opts > splice.conf
        (cat conf/mfcc_hires.conf; echo --dither=0) > mfcc.conf
        subtools model import-kaldi chain/final.mdl model --mfcc-config=mfcc.conf --ivector-extractor=extractor \
          --graph=graph
        subtools model info --json model > info""")
    print(f"{json.loads(Path('info').read_text())['parameters'] / 1e6:.1f}M parameters\n")


def race_kaldi(repeats: int) -> None:
    from subtools.asr.wer import count_errors

    precisions = ("int8", "fp32")
    timings = race({"kaldi": ONLINE2} | {name: f"{CLIENT} data {name}" for name in precisions}, repeats)
    shell("lattice-best-path ark:lattices ark,t:labels")
    words = {label: word for word, label in map(str.split, Path("graph/words.txt").read_text().splitlines())}
    rows = map(str.split, Path("labels").read_text().splitlines())
    theirs = {utt: " ".join(map(words.get, labels)) for utt, *labels in rows}
    ours = {name: json.loads(Path(f"data.{name}.json").read_text()) for name in precisions}
    print_header()
    for name, run in ours.items():
        differing = f"{count_errors(theirs, run['texts']).rate:.1f}% of words"
        print_row(f"Live, {name}", "online2-wav-nnet3-latgen-faster", timings["kaldi"], timings[name], differing)
    print("\n| ms: median, 99%, longest | A piece | `finish` |\n| --- | --- | --- |")
    for name, run in ours.items():
        print(f"| {name} | {milliseconds(run['pieces'])} | {milliseconds(run['endings'])} |")
    print(f"\nKaldi's mean for a piece: {1000 * timings['kaldi'].cpu / len(ours['fp32']['pieces']):.1f} ms")
    print(*re.findall(r"Timing stats.*|Longest delay.*", Path("kaldi.log").read_text()), sep="\n")


def long_recordings(files: list[str], hours: float) -> None:
    """The files, joined into one."""
    import soundfile

    print("\n| Minutes | MB: stream, transcribe, decode, compute | ms a piece in the last tenth |\n| --- | --- | --- |")
    for share in (0.1, 1):
        Path(data := f"long{share}").mkdir()
        with soundfile.SoundFile(f"{data}/all.wav", "w", RATE, 1) as joined:
            for file in files[: round(share * len(files))]:
                joined.write(soundfile.read(file, dtype="int16")[0])
        Path(data, "wav.scp").write_text(f"all {data}/all.wav\n")
        Path(data, "spk2utt").write_text("all all\n")
        lines = [f"{CLIENT} {data} int8", f"subtools asr transcribe model {data}/all.wav"]
        lines += [f"subtools asr {name} --omp-num-threads=1 model {data} {data}/out" for name in ("decode", "compute")]
        peaks = ", ".join(f"{shell(line)[2]:.0f}" for line in lines)
        delays = json.loads(Path(f"{data}.int8.json").read_text())["pieces"]
        print(f"| {60 * share * hours:.0f} | {peaks} | {milliseconds(delays[-len(delays) // 10 :])} |", flush=True)


def main() -> None:
    source = Path(os.environ.get("KALDI_MODEL") or sys.exit(__doc__)).absolute()
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    with workspace(__doc__, hours=0.2) as arguments:
        make_data(Path("data"), wav_files(arguments.audio), arguments.hours)
        files = [line.split(maxsplit=1)[1] for line in Path("data/wav.scp").read_text().splitlines()]
        prepare(source)
        cold = race({"ours": f"subtools asr transcribe model {shlex.quote(files[0])}"}, 5)["ours"]
        print(f"Cold start: {cold.wall:.2f} s, {cold.megabytes:.0f} MB\n")
        race_kaldi(arguments.repeats)
        long_recordings(files * 5, arguments.hours * 5)


if sys.argv[1:2] == ["--client"]:
    client(*sys.argv[2:])
else:
    from harness import make_data, print_header, print_row, race, shell, wav_files, workspace

    main()

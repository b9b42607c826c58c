"""From audio to words beside Kaldi: a data directory, a list of files, and live.

The small network is a TDNN-F that Kaldi trained on AN4. The large one has each of its hidden units three times, and
the same outputs, so that the search has its usual work and the words can be compared.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from contest import Contest, Difference, Peer, Size
from harness import ROOT, shell
from inputs import Inputs
from ivectors import kaldi_flags

from subtools.asr.lang import read_texts, read_transcripts
from subtools.asr.search import read_symbols
from subtools.asr.wer import count_errors
from subtools.data.tables import read_table, write_table

COPIES = 3
HOURS = {"0.6M": (10, 1), "4.8M": (1, 1)}  # The largest input of each network: offline, and live.
CHUNK = {"0.6M": 150, "4.8M": 300}  # Kaldi's fastest, of 51, 150, 300 and 600 frames.
MOST_DIFFERENCE = 0.03  # Of the words. Kaldi gives a whole chunk one i-vector, and never cuts at a pause.
SEARCH = "--acoustic-scale=1 --beam=15 --max-active=7000 --min-active=200"  # Our defaults, and those of its recipes.
LATTICES = f"{SEARCH} --lattice-beam=1 --determinize-lattice=false"  # As little of a lattice as can be asked for.
STREAM = shlex.join(["python", str(ROOT / "benchmarks/stream.py")])

Texts = dict[str, str]


def contests(inputs: Inputs) -> Iterator[Contest]:
    _prepare(inputs.corpora / "kaldi-an4")
    shell(f"subtools asr decode 0.6M {inputs.data(Size('', 0), 'an4')} out")  # Compiles and caches our loops.
    for model, (offline, live) in HOURS.items():
        for size in inputs.sizes(offline):
            data = inputs.data(size, "an4")
            peers = _offline_peers(model, data, data / "spk2utt", partial(read_texts, Path("out")))
            yield Contest(
                f"`asr decode`, {model}", size, f"subtools asr decode {model} {data} out", peers, "rm -rf out"
            )
        for size in inputs.sizes(live):
            data = inputs.data(size, "an4")
            yield Contest(f"Live, {model}", size, f"{STREAM} {model} {data} live.json", [_live_peer(model, data)])
    for size in inputs.sizes(1):
        data = inputs.data(size, "an4")
        yield _transcribing("0.6M", size, data)
        if size.hours:
            yield _one_recording("0.6M", size, data)


def _prepare(source: Path) -> None:
    Path("an4").symlink_to(source)
    Path("conf").symlink_to(source / "conf")
    Path("ivectors.conf").write_text("\n".join([*kaldi_flags(Path("an4/extractor")), "--max-count=100"]))
    shell("nnet3-am-copy --binary=false an4/chain/final.mdl narrow.txt")
    Path("wide.txt").write_text(widen(Path("narrow.txt").read_text()))
    shell("(cat conf/mfcc_hires.conf; echo --dither=0) > mfcc.conf")
    for model, network in zip(HOURS, ("an4/chain/final.mdl", "wide.txt")):
        shell(f"""
            mkdir kaldi_{model}; cp an4/chain/{{cmvn_opts,global_cmvn.stats,online_cmvn}} kaldi_{model}
            nnet3-am-copy {network} kaldi_{model}/final.mdl
            subtools model import-kaldi kaldi_{model}/final.mdl {model} --mfcc-config=mfcc.conf \\
              --ivector-extractor=an4/extractor --graph=an4/graph
        """)


def _offline_peers(model: str, data: Path, spk2utt: Path, ours: Callable[[], Texts]) -> list[Peer]:
    """The decoder that Kaldi's recipes run, and its fastest way to one best path."""
    mdl = f"kaldi_{model}/final.mdl"
    front_end = f"""
        compute-mfcc-feats --config=mfcc.conf scp:{data}/wav.scp ark,scp:raw.ark,raw.scp
        ivector-extract-online2 {" ".join(kaldi_flags(Path("an4/extractor")))} ark:{spk2utt} scp:raw.scp ark:ivectors
        apply-cmvn-online --spk2utt=ark:{spk2utt} an4/chain/global_cmvn.stats scp:raw.scp ark:- |"""
    network = (
        f"--frame-subsampling-factor=3 --frames-per-chunk={CHUNK[model]} "
        "--online-ivectors=ark,s,cs:ivectors --online-ivector-period=10"
    )
    graph = f"{mdl} an4/graph/HCLG.fst ark:-"
    lines = {
        "nnet3-latgen-faster": f"nnet3-latgen-faster {network} {LATTICES} {graph} ark:/dev/null",
        "decode-faster-mapped": f"nnet3-compute {network} {mdl} ark:- ark:- | decode-faster-mapped {SEARCH} {graph}",
    }
    return [
        Peer(f"Kaldi, `{name}`", f"{front_end} {line} ark,t:{name}", 2, partial(_difference, ours, Path(name)))
        for name, line in lines.items()
    ]


def _live_peer(model: str, data: Path) -> Peer:
    """Both sides get pieces of 0.18 s. Only we are asked for the words after each."""

    def difference() -> Difference:
        shell("lattice-best-path ark:lattices ark,t:labels")
        run = json.loads(Path("live.json").read_text())
        found = _difference(lambda: run["texts"], Path("labels"))
        median, rare = 1000 * np.percentile(run["seconds"], [50, 99])
        return found._replace(measure=f"{found.measure}; a piece takes us {median:.2f} ms, 99% under {rare:.2f}")

    line = f"""
        online2-wav-nnet3-latgen-faster --mfcc-config=mfcc.conf --ivector-extraction-config=ivectors.conf \\
          --cmvn-config=conf/online_cmvn.conf --global-cmvn-stats=an4/chain/global_cmvn.stats \\
          --num-threads-startup=1 --frame-subsampling-factor=3 {SEARCH} --lattice-beam=1 \\
          kaldi_{model}/final.mdl an4/graph/HCLG.fst ark:{data}/spk2utt scp:{data}/wav.scp ark:lattices
    """
    return Peer("Kaldi, `online2-wav-nnet3-latgen-faster`", line, 2, difference)


def _transcribing(model: str, size: Size, data: Path) -> Contest:
    """Each file is a speaker of its own."""
    wavs = read_table(data / "wav.scp")
    write_table(Path("alone"), {utt: utt for utt in wavs})
    Path("files").write_text("".join(f"{file}\n" for file in wavs.values()))

    def ours() -> Texts:
        lines = Path("transcripts").read_text().splitlines()
        return {utt: line.rpartition("\t")[2] for utt, line in zip(wavs, lines, strict=True)}

    line = f'mapfile -t files < files; subtools asr transcribe {model} "${{files[@]}}" > transcripts'
    return Contest(f"`asr transcribe`, {model}", size, line, _offline_peers(model, data, Path("alone"), ours))


def _one_recording(model: str, size: Size, data: Path) -> Contest:
    """Its memory should be that of one short file."""
    with soundfile.SoundFile("joined.wav", "w", 16000, 1) as joined:
        for file in read_table(data / "wav.scp").values():
            joined.write(soundfile.read(file, dtype="int16")[0])
    return Contest(f"`asr transcribe`, {model}, one recording", size, f"subtools asr transcribe {model} joined.wav")


def _difference(ours: Callable[[], Texts], labels: Path) -> Difference:
    words = read_symbols(Path("an4/graph/words.txt"))
    theirs = {utt: " ".join(words[int(label)] for label in row) for utt, row in read_transcripts(labels).items()}
    # O and OH have one pronunciation and one probability, and Kaldi's own decoders break that tie differently.
    both = [{utt: re.sub(r"\bOH\b", "O", text) for utt, text in texts.items()} for texts in (theirs, ours())]
    return Difference(count_errors(*both).rate / 100, MOST_DIFFERENCE, "of words")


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

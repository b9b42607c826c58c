"""Time and memory of the language side of recognition at AISHELL's size, on a made-up language.

It has 220 phones, 130,000 words and 120,000 sentences. With --small, a tenth of that runs beside Kaldi.
"""

import argparse
import re
import shlex
import time
from pathlib import Path

import kaldifst
import kaldiio
import numpy as np
from contest import HEADER, Contest, Difference, Peer, Size, hold
from harness import empty_folder, shell

from subtools.asr.biphones import Biphones
from subtools.asr.graph import lexicon_fst
from subtools.asr.lang import Lang, format_symbols, read_transcripts
from subtools.asr.search import Graph
from subtools.asr.supervision import Supervision, SupervisionOptions
from subtools.data.tables import write_table

INITIALS, FINALS, SYLLABLES = 28, 192, 1400
TEST_SENTENCES, SCORED_SENTENCES = 25, 7176
SMALL = Size("13,000 words", hours=15)
STEP = f"python {shlex.quote(str(Path(__file__).absolute()))} --step"
GRAPH, HCLG = "subtools asr graph model lang lm.arpa", "model/graph/HCLG.fst"
TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> {} </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>
"""
MKGRAPH = """arpa2fst --disambig-symbol='#0' --read-symbol-table=words lm.arpa G.fst
fsttablecompose L.fst G.fst | fstdeterminizestar --use-log=true | fstminimizeencoded | fstpushspecial > LG.fst
fstcomposecontext --context-size=2 --central-position=1 --read-disambig-syms=disambig ilabels LG.fst |
  fstarcsort --sort_type=ilabel > CLG.fst
make-h-transducer --disambig-syms-out=tids ilabels tree mdl > H.fst
fsttablecompose H.fst CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols tids | fstrmepslocal |
  fstminimizeencoded | add-self-loops --self-loop-scale=1 mdl | fstconvert --fst_type=const > kaldi.fst
"""


def zipf(rng: np.random.Generator, count: int, size: int, power: float) -> np.ndarray:
    weights = np.arange(3.0, count + 3) ** -power
    return rng.choice(count, size, p=weights / weights.sum())


def make_language(words: int, sentences: int) -> None:
    """Words of one to four syllables, short when frequent, with homophones. Their order is random, the worst case."""
    rng = np.random.default_rng(0)
    syllables = [f"i{rng.integers(INITIALS)} f{number % FINALS}" for number in range(SYLLABLES)]
    drawn = iter(zipf(rng, SYLLABLES, 8 * words, 0.8))
    with Path("lexicon").open("w") as lexicon:
        for word in range(words):
            length = rng.choice(4, p=[0.5, 0.5, 0, 0] if word < 2000 else [0.04, 0.56, 0.25, 0.15]) + 1
            for _ in range(1 + (word % 20 == 0)):
                print(f"w{word}", *(syllables[next(drawn)] for _ in range(length)), file=lexicon)
    lengths = rng.integers(4, 15, sentences + TEST_SENTENCES)
    rows = np.split(zipf(rng, words, lengths.sum(), 1.1), np.cumsum(lengths)[:-1])
    texts = [(f"u{number:07d}", " ".join(f"w{word}" for word in row)) for number, row in enumerate(rows)]
    write_table(Path("text"), dict(texts[:sentences]))
    write_table(Path("test"), dict(texts[sentences:]))
    write_table(Path("garbled"), {utt: text.replace("1 ", " w7 ").replace("23", "32") for utt, text in texts})


def supervise() -> None:
    transcripts = list(read_transcripts(Path("text")).values())
    supervision = Supervision.estimate(Lang.read(Path("lang")), transcripts, SupervisionOptions())
    supervision.biphones.write(Path("model"))
    denominator, started = supervision.denominator(), time.process_time()
    numerators = [supervision.numerator(words) for words in transcripts]
    Path("sizes").write_text(
        f"{supervision.biphones.num_outputs} outputs; the denominator has {len(denominator.start)} states and "
        f"{len(denominator.source)} arcs; {len(numerators)} numerators took {time.process_time() - started:.1f} s"
    )


def make_outputs() -> None:
    """Three frames a phone, in which the right output stands out from noise."""
    rng, lang, biphones = np.random.default_rng(0), Lang.read(Path("lang")), Biphones.read(Path("model"))
    with kaldiio.WriteHelper("ark:outputs.ark") as write:
        for utt, words in read_transcripts(Path("test")).items():
            phones = ["SIL", *(phone for word in words for phone in next(iter(lang.pronounce(word)))), "SIL"]
            right = (2 * np.array(biphones.units(phones))[:, None] + [0, 1, 1]).ravel()
            outputs = 1.5 * rng.standard_normal((len(right), biphones.num_outputs), np.float32)
            outputs[np.arange(len(right)), right] += 4
            write(utt, outputs)


def search() -> None:
    graph = Graph.read(Path("model/graph"), None, Biphones.read(Path("model")).num_outputs)
    write_table(Path("ours"), {utt: " ".join(graph.decode(m)) for utt, m in kaldiio.load_ark("outputs.ark")})


def time_steps(words: int, sentences: int) -> None:
    make_language(words, sentences)
    print(f"\n| {words} words, {sentences} sentences | CPU s | Peak MB |\n| --- | --- | --- |")
    for name, line in {
        "lang": "subtools asr lang --lexicon lexicon lang",
        "trigram": "subtools asr lm --lang lang text lm.arpa",
        "supervision, with every numerator held": f"{STEP} supervise",
        "graph": GRAPH,
    }.items():
        _, cpu, megabytes = shell(line)
        print(f"| {name} | {cpu:.1f} | {megabytes:.0f} |", flush=True)
    ngrams = re.findall(r"ngram \d=(\d+)", Path("lm.arpa").read_text())
    print(f"\n{Path('sizes').read_text()}\nn-grams: {', '.join(ngrams)}; graph: {megabytes_of(HCLG)}\n")


def megabytes_of(path: str) -> str:
    return f"{Path(path).stat().st_size / 1e6:.0f} MB"


def graph_contest() -> Contest:
    """Kaldi is given L and a full biphone tree, and runs the steps of utils/mkgraph.sh without its checks."""
    lang, phones = Lang.read(Path("lang")), Biphones.read(Path("model")).monophones
    words, labels = Path("model/graph/words.txt").read_text().split()[::2], {p: n for n, p in enumerate(phones, 1)}
    variants = ((n, variant) for n, word in enumerate(words) for variant in lang.pronounce(word))
    entries = [(n, 0.0, tuple(map(labels.get, variant))) for n, variant in variants if labels.keys() >= set(variant)]
    lexicon, symbols = lexicon_fst(entries, len(phones), labels["SIL"], 0.5)
    kaldifst.StdVectorFst(lexicon).write("L.fst")
    Path("words").write_text(format_symbols([*words, "#0", "<s>", "</s>"]))
    Path("disambig").write_text("".join(f"{symbol}\n" for symbol in range(len(phones) + 1, symbols + 1)))
    Path("topo").write_text(TOPOLOGY.format(" ".join(map(str, labels.values()))))
    shell("gmm-init-biphone topo 1 mdl tree")
    return Contest("Graph", SMALL, GRAPH, [Peer("mkgraph.sh's steps", MKGRAPH)], "rm -r model/graph")


def search_contest() -> Contest:
    make_outputs()
    shell(f"fstconvert --fst_type=vector {HCLG} vector.fst")
    options = "--acoustic-scale=1 --beam=15 --max-active=7000 --min-active=200"
    theirs = f"decode-faster {options} vector.fst ark:outputs.ark ark,t:labels"
    return Contest("Search", SMALL, f"{STEP} search", [Peer("decode-faster", theirs, difference=other_sentences)])


def other_sentences() -> Difference:
    names = Path("model/graph/words.txt").read_text().split()[::2]
    expected = {utt: [names[int(label)] for label in row] for utt, row in read_transcripts(Path("labels")).items()}
    differing = sum(expected[utt] != found for utt, found in read_transcripts(Path("ours")).items())
    return Difference(differing / TEST_SENTENCES, 0.01, "of sentences")


def scoring_contest() -> Contest:
    for name, source in (("ref", "text"), ("hyp", "garbled")):
        rows = list(read_transcripts(Path(source)).items())[:SCORED_SENTENCES]
        write_table(Path(name), {utt: " ".join(words) for utt, words in rows})
        write_table(Path(f"{name}.chars"), {utt: " ".join("".join(words)) for utt, words in rows})
    theirs = "for x in '' .chars; do for tool in compute-wer{,-bootci}; do $tool ark:ref$x ark:hyp$x; done; done"
    return Contest("WER, CER and intervals", SMALL, "subtools asr wer ref hyp", [Peer("compute-wer, -bootci", theirs)])


def main(repeats: int, full_size: bool) -> None:
    time_steps(*((130_000, 120_000) if full_size else (13_000, 12_000)))
    if not full_size:
        print(HEADER)
        for contest in (graph_contest, search_contest, scoring_contest):
            for row in hold(contest(), repeats, patience=60):
                print(row.text, flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--small", action="store_true", help="a tenth of the size, beside Kaldi")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--step", choices=["supervise", "search"], help=argparse.SUPPRESS)
arguments = parser.parse_args()
if arguments.step:
    {"supervise": supervise, "search": search}[arguments.step]()
else:
    with empty_folder():
        main(arguments.repeats, not arguments.small)

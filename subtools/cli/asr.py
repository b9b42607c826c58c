"""`subtools asr`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from subtools.asr.lang import RESERVED, Lang, composed, read_lexicon, read_texts, read_transcripts, spell, text_file
from subtools.cli import asr_acoustic, asr_transcribe
from subtools.cli.common import Data, ModelDir, command_group
from subtools.errors import UserError, located, some_of
from subtools.files import enter_json, write_text

app = command_group()
app.add_typer(asr_acoustic.app)
app.add_typer(asr_transcribe.app)
logger = logging.getLogger(__name__)
LangDir = Annotated[Path, Argument(help="A lang directory.")]
Stored = Annotated[float | None, Option(help="Stored with the graph, for decoding.")]


@app.command("lang")
def make_lang(
    lang: LangDir,
    lexicon: Annotated[Path | None, Option(help="Lines of `word [probability] phone...`.")] = None,
    text: Annotated[Path | None, Option(help="Transcripts. Without a lexicon, their words are spelt.")] = None,
    silence_phone: Annotated[str | None, Option(help="By default the lexicon's sil or SIL.")] = None,
    silence_probability: Annotated[float, Option(help="Of silence between words; 0 allows none.")] = 0.5,
    unknown_word: Annotated[str | None, Option(help="By default the lexicon's <unk> or <UNK>.")] = None,
    position_dependent: Annotated[
        bool, Option("--position-dependent", help="Tell a word's first, inner, last and only phones apart.")
    ] = False,
    own_phones: Annotated[int, Option(min=0, help="Words this frequent in --text get phones of their own.")] = 0,
) -> None:
    """Make a lang directory from a lexicon, or from the letters of the transcripts."""
    transcripts = list(read_transcripts(text).values()) if text else []
    if lexicon:
        if lexicon.exists() and (lang / lexicon.name).exists() and lexicon.samefile(lang / lexicon.name):
            raise UserError(f"{lexicon}: keep the lexicon outside {lang}, whose files are replaced")
        entries = read_lexicon(lexicon)
    elif not text:
        raise BadParameter("give --lexicon, or --text for a lexicon of graphemes")
    elif not (entries := {word: spell(word) for word in set().union(*transcripts).difference(RESERVED)}):
        raise UserError(f"{text}: no words")
    made = Lang.create(entries, silence_phone, silence_probability, unknown_word, position_dependent, not lexicon)
    if text and lexicon:
        with located(text):
            made.report_unknown(transcripts)
    if own_phones:
        if not text:
            raise BadParameter("--own-phones needs --text, to count the words in")
        made = made.with_own_phones(transcripts, own_phones)
    made.write(lang)
    logger.info(f"{lang}: {len(made.lexicon)} words, {len(made.phones) - 1} phones")


@app.command()
def lm(
    text: Annotated[Path, Argument(help="Transcripts, each after an id, or a data directory.")],
    arpa: Annotated[Path, Argument(help="The ARPA file to write, gzipped if it ends in .gz.")],
    order: Annotated[int, Option(min=1, max=5)] = 3,
    lang: Annotated[Path | None, Option(help="Model exactly the words of this lang, seen or not.")] = None,
    no_ids: Annotated[bool, Option("--no-ids", help="TEXT is plain sentences, perhaps gzipped.")] = False,
) -> None:
    """Train a Kneser-Ney n-gram."""
    from subtools.asr.arpa import read_maybe_gzipped, train

    _keep(text, arpa)
    if no_ids:
        sentences = [words for line in composed(read_maybe_gzipped(text)).split("\n") if (words := line.split())]
    else:
        sentences = [words for _, words in sorted(read_transcripts(text).items())]
    vocabulary = Lang.read(lang) if lang else None
    with located(text):
        train(sentences, arpa, order, vocabulary)


@app.command()
def graph(
    model: ModelDir,
    lang: LangDir,
    lm: Annotated[Path, Argument(help="An ARPA file, perhaps gzipped.")],
    out: Annotated[Path | None, Option(help="By default MODEL/graph, where decoding looks.")] = None,
    lm_weight: Stored = None,
    insertion_penalty: Stored = None,
    beam: Stored = None,
    max_active: Annotated[int | None, Option(help="Likewise.")] = None,
    pause: Stored = None,
) -> None:
    """Build the decoding graph. LANG may have other words than in training, made of the same phones."""
    from subtools.asr.biphones import Biphones
    from subtools.asr.graph import make_graph
    from subtools.asr.search import SearchOptions, store_options

    options = {"lm_weight": lm_weight, "insertion_penalty": insertion_penalty, "beam": beam, "max_active": max_active}
    options["pause"] = pause
    SearchOptions().updated(**options)  # Refuses a bad one before the long work.
    make_graph(Biphones.read(model), Lang.read(lang), lm, out or model / "graph")
    store_options(out or model / "graph", **options)


@app.command()
def tune(
    model: ModelDir,
    data: Data,
    outputs: Annotated[Path, Argument(help="The folder that `compute` wrote for DATA.")],
    graph: Annotated[Path | None, Option(help="By default MODEL/graph.")] = None,
    characters: Annotated[bool, Option("--characters", help="Go by CER, not WER.")] = False,
    max_utterances: Annotated[int, Option(min=1, help="Decode no more than these, spread evenly.")] = 1000,
) -> None:
    """Choose the LM weight and insertion penalty on development data, and store them with the graph."""
    from subtools.asr import tuning

    tuning.tune(model, data, outputs, graph or model / "graph", characters, max_utterances)


@app.command()
def wer(
    ref: Annotated[Path, Argument(help="Lines of `id word...`, or a folder whose `text` has them.")],
    hyp: Annotated[Path, Argument(help="Likewise.")],
    alignments: Annotated[Path | None, Option(help="A file to write each utterance's alignment to.")] = None,
    characters: Annotated[bool, Option("--characters", help="Align characters, not words.")] = False,
    results: Annotated[Path | None, Option(help="A JSON file to enter the figures in,")] = None,
    name: Annotated[str, Option(help="under this name.")] = "test",
) -> None:
    """Print the word and character error rates, with their confidence intervals."""
    from subtools.asr import wer as scoring

    references, hypotheses = read_texts(ref), read_texts(hyp)
    with located(f"{hyp} against {ref}"):
        scoring.check_case(references, hypotheses)
        words, letters = (scoring.count_errors(references, hypotheses, spelt) for spelt in (False, True))
        aligned = "".join(scoring.alignments(references, hypotheses, characters)) if alignments else ""
    if extra := [utt for utt in hypotheses if utt not in references]:
        logger.warning(f"{hyp}: not scored, for want of a reference: {some_of(extra)}")
    if alignments:
        _keep(ref, alignments)
        _keep(hyp, alignments)
        write_text(alignments, aligned)
    if results:
        enter_json(results, name, {"wer": round(words.rate, 3), "cer": round(letters.rate, 3)})
    wrong, count = words.wrong_utterances, len(references)
    print(f"%WER {words.describe()}\n%CER {letters.describe()}")
    print(f"%SER {100 * wrong / count:.2f} [ {wrong} / {count} ]")


def _keep(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(text_file(source)):
        raise UserError(f"{target}: the result would replace its own input")

"""`subtools asr`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from subtools.asr.lang import RESERVED, Lang, read_lexicon, read_transcripts, spell
from subtools.cli.common import command_group
from subtools.errors import UserError, located

app = command_group()
app.callback()(lambda: None)
logger = logging.getLogger(__name__)
LangDir = Annotated[Path, Argument(help="A lang directory.")]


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
    made.write(lang)
    logger.info(f"{lang}: {len(made.lexicon)} words, {len(made.phones) - 1} phones")

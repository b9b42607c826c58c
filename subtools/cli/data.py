"""`subtools data`, with the flags of Kaldi's scripts."""

import logging
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, BadParameter, Option

from subtools.cli.common import Data, DataDirs, command_group
from subtools.data import edit, folders
from subtools.data.directory import TABLES, DataDir
from subtools.data.sources import check_source
from subtools.data.tables import first_words
from subtools.data.trials import write_trials
from subtools.data.validate import check_contents, check_tables, warn_of_order
from subtools.features.stored import check_origins
from subtools.files import read_text

app = command_group()
logger = logging.getLogger(__name__)
Names = Annotated[str, Option(help="More tables to treat alike, with spaces between their names.")]


@app.command()
def validate(
    directories: DataDirs,
    no_feats: Annotated[bool, Option("--no-feats", help="Do not require feats.scp.")] = False,
    no_text: Annotated[bool, Option("--no-text", help="Neither require nor check text.")] = False,
    no_wav: Annotated[bool, Option("--no-wav", help="Neither require nor open the audio.")] = False,
    non_print: Annotated[bool, Option("--non-print", help="Allow control characters in text.")] = False,
    no_spk_sort: Annotated[bool, Option("--no-spk-sort", help="With --kaldi: speakers may sort otherwise.")] = False,
    skip_feats: Annotated[bool, Option("--skip-feats", help="Ignore the tables that feature steps write.")] = False,
    tables_only: Annotated[bool, Option("--tables-only", help="Open neither audio nor archives.")] = False,
    kaldi: Annotated[
        bool, Option("--kaldi", help="Require wav.scp, feats.scp and text, as Kaldi's script does.")
    ] = False,
) -> None:
    """Check that the tables agree, that the audio opens, and that any features are from that audio."""
    required = {
        "utt2spk": True,
        "wav.scp": kaldi and not no_wav,
        "feats.scp": kaldi and not no_feats,
        "text": kaldi and not no_text,
    }
    ignored = {"feats.scp", "vad.scp", "cmvn.scp", "utt2num_frames", "utt2dur"} if skip_feats else set()
    names = [name for name in TABLES if name not in ignored and not (no_text and name == "text")]
    for data in directories:
        checked = DataDir.read(data, names)
        check_tables(checked, [name for name, is_required in required.items() if is_required], non_print)
        if kaldi:
            warn_of_order(checked, by_speaker=not no_spk_sort)
        if no_wav:
            checked = checked.without("wav.scp")
        if not tables_only:
            check_contents(checked)
            check_origins(checked)
        logger.info(f"{data}: valid, with {len(checked.utterances)} utterances of {len(checked.spk2utt)} speakers")


@app.command()
def unchanged(results: Annotated[list[Path], Argument(help="Folders that `embed` or `decode` wrote.")]) -> None:
    """Check that the audio is still that which these results were made from."""
    for folder in results:
        check_source(folder)


@app.command()
def fix(data: Data, utt_extra_files: Names = "", spk_extra_files: Names = "") -> None:
    """Sort and clean the tables, and drop utterances that one of them lacks. The old files go to DATA/.backup."""
    edit.fix(data, utt_extra_files.split(), spk_extra_files.split())


@app.command()
def from_folder(audio: Annotated[Path, Argument(help="A folder of audio for each speaker.")], data: Path) -> None:
    """Make wav.scp and utt2spk from the audio files at any depth. Tables that were in DATA go to DATA/.backup."""
    edit.save(found := folders.from_folder(audio), data)
    logger.info(f"{data}: {len(found.utterances)} utterances of {len(found.spk2utt)} speakers")


@app.command()
def copy(
    source: Data, dest: Path, utt_prefix: str = "", utt_suffix: str = "", spk_prefix: str = "", spk_suffix: str = ""
) -> None:
    """Copy the tables, perhaps under new ids."""
    edit.copy(source, dest, (utt_prefix, utt_suffix), (spk_prefix, spk_suffix))


@app.command()
def subset(
    source: Data,
    count_and_dest: Annotated[list[str], Argument(metavar="[COUNT] DEST")],
    first: Annotated[bool, Option("--first", help="The first COUNT utterances.")] = False,
    last: Annotated[bool, Option("--last", help="The last ones.")] = False,
    shortest: Annotated[bool, Option("--shortest", help="The shortest ones.")] = False,
    speakers: Annotated[bool, Option("--speakers", help="Random whole speakers, until there are COUNT.")] = False,
    per_spk: Annotated[bool, Option("--per-spk", help="Up to COUNT of each speaker.")] = False,
    spk_list: Annotated[Path | None, Option(help="The speakers in this file; no COUNT.")] = None,
    utt_list: Annotated[Path | None, Option(help="The utterances in this file; no COUNT.")] = None,
) -> None:
    """Take some utterances: by default COUNT of them, spread evenly."""
    flags = {"first": first, "last": last, "shortest": shortest, "speakers": speakers, "per-spk": per_spk}
    ways = [way for way, given in (flags | {"spk-list": bool(spk_list), "utt-list": bool(utt_list)}).items() if given]
    *count, dest = count_and_dest
    listed = spk_list or utt_list
    if len(ways) > 1:
        raise BadParameter(f"--{ways[0]} and --{ways[1]} exclude each other")
    if len(count) != (0 if listed else 1) or not all(word.isdecimal() and int(word) for word in count):
        raise BadParameter("expected SOURCE COUNT DEST with a COUNT above 0, or a list and SOURCE DEST")
    data = DataDir.read(source)
    if listed:
        ids = set(first_words(read_text(listed)))
        chosen = [utt for utt, speaker in data.utt2spk.items() if (speaker if spk_list else utt) in ids]
    else:
        chosen = edit.choose(data, int(count[0]), cast(edit.Choice, ways[0] if ways else "spread"))
    edit.subset(data, chosen, Path(dest))


@app.command()
def combine(
    dest: Path,
    sources: list[Path],
    extra_files: Names = "",
    skip_fix: Annotated[bool, Option("--skip-fix", help="Keep utterances that some table lacks.")] = False,
) -> None:
    """Merge directories. A table is kept if all of them have it."""
    edit.combine(dest, sources, extra_files.split(), skip_fix)


@app.command()
def split(
    data: Data,
    count: Annotated[int, Argument(min=1)],
    per_utt: Annotated[bool, Option("--per-utt", help="Do not keep speakers together.")] = False,
) -> None:
    """Write DATA/splitCOUNT/1 and onwards."""
    edit.split(data, count, per_utt)


@app.command()
def trials(
    data: Data,
    trials: Path,
    same: Annotated[
        list[str] | None, Option(help="Pair only within a value of this table, such as spk2gender.")
    ] = None,
    max_trials: Annotated[int | None, Option(min=1, help="Take a fixed random sample of this size.")] = None,
) -> None:
    """List all pairs of utterances as `a b target` or `a b nontarget`."""
    if trials.name in TABLES:
        raise BadParameter(f"the trials would replace {trials}")
    count = write_trials(DataDir.read(data, extra=same or []), trials, same or [], max_trials)
    logger.info(f"{trials}: {count} trials")

"""Making data directories from others: fix, copy, subset, combine, split. What is replaced is kept in `.backup`."""

import itertools
import logging
import random
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from subtools.data.archives import Location
from subtools.data.backups import retire, save_files
from subtools.data.directory import TABLES, DataDir, table_names
from subtools.data.tables import Table, group, write_table
from subtools.data.utterances import read_audio
from subtools.errors import UserError, some_of
from subtools.files import read_text, write_text

Choice = Literal["spread", "first", "last", "shortest", "speakers", "per-spk"]

COMPANIONS = ("frame_shift", "stm", "glm", "ctm", "conf/fbank.conf", "conf/mfcc.conf")  # Files that are not tables.

logger = logging.getLogger(__name__)


def save(data: DataDir, path: Path, companions_from: Path | None = None) -> None:
    """Make `path` hold these tables and no others."""
    files = data.contents()
    if companions_from:
        files |= {name: read_text(file) for name in COMPANIONS if (file := companions_from / name).exists()}
        if "stm" in files:
            files["stm"] = _filter_stm(files["stm"], data)
    if path.exists():
        retire(path, [name for name in table_names(path) if name not in files])
    save_files(path, files)


def _filter_stm(text: str, data: DataDir) -> str:
    calls = data.tables.get("reco2file_and_channel", {}).values()
    kept = {*map(data.recording, data.utterances), *(call.partition(" ")[0] for call in calls)}
    lines = text.splitlines(keepends=True)
    return "".join(line for line in lines if line.startswith(";;") or kept.intersection(line.split()[:1]))


def fix(path: Path, utt_extra_files: Sequence[str] = (), spk_extra_files: Sequence[str] = ()) -> None:
    """Sort and clean the tables, and drop the utterances that some table lacks. Tables of the user's own stay."""
    data = DataDir.read(path, [*TABLES, *utt_extra_files, *spk_extra_files], allow_repeats=True)
    data = DataDir(path, data.tables, spk_extra_files)
    complete, dropped = _complete(data)
    complete.write(path)
    write_table(path / ".backup/dropped", dropped)
    logger.info(f"{path}: kept {len(complete.utterances)} of {len(complete.utterances) + len(dropped)} utterances")


def _complete(data: DataDir) -> tuple[DataDir, Table]:
    """The utterances that every table has, and why each of the others is dropped."""
    data.require("utt2spk")
    everyone = sorted({*data.utterances, *data["utt2spk"]})
    dropped: Table = {}
    for name in filter(data.__contains__, TABLES):
        for utt in everyone:
            if utt not in dropped and (key := data.owner(utt, data.keyed_by(name))) not in data[name]:
                dropped[utt] = f"not in {name}"
            elif utt not in dropped and name in ("utt2dur", "utt2num_frames") and not _is_positive(data[name][key]):
                dropped[utt] = f"without a length in {name}"
    reasons = [f"{len(utts)} {reason} ({some_of(utts)})" for reason, utts in group(dropped).items()]
    if len(dropped) > len(everyone) / 2:
        raise UserError(
            f"{data.path}: over half of the {len(everyone)} utterances would be dropped, so nothing was changed: "
            + "; ".join(reasons)
        )
    for reason in reasons:
        logger.warning(f"{data.path}: dropped {reason}")
    return data.subset([utt for utt in everyone if utt not in dropped]), dropped


def _is_positive(word: str) -> bool:
    try:
        return float(word) > 0
    except ValueError:
        return False


def _check_apart(source: Path, dest: Path) -> None:
    if source.resolve() == dest.resolve():
        raise UserError(f"{dest}: the destination must be another folder than the source")


def copy(source: Path, dest: Path, utt_affixes: tuple[str, str], spk_affixes: tuple[str, str]) -> None:
    """Copy, with a prefix and a suffix on each utterance id and speaker id."""
    _check_apart(source, dest)
    if any(character.isspace() for character in "".join(utt_affixes + spk_affixes)):
        raise UserError("a prefix or suffix cannot hold white space")
    data = DataDir.read(source)
    tables = data.tables | {"utt2spk": {utt: speaker.join(spk_affixes) for utt, speaker in data.utt2spk.items()}}
    if any(utt_affixes):
        tables.setdefault("utt2uniq", {utt: utt for utt in data.utterances})
    affixes = {
        "utterance": utt_affixes,
        "speaker": spk_affixes,
        "recording": ("", "") if "segments" in data else utt_affixes,
    }
    renamed = {
        name: {key.join(affixes[data.keyed_by(name)]): value for key, value in table.items()}
        for name, table in tables.items()
    }
    save(DataDir(dest, renamed), dest, source)
    logger.info(f"{dest}: copied {len(data.utterances)} utterances from {source}")


def subset(data: DataDir, utterances: Collection[str], dest: Path) -> None:
    _check_apart(data.path, dest)
    if not utterances:
        raise UserError(f"{data.path}: none of its utterances was chosen")
    save(data.subset(utterances), dest, data.path)
    logger.info(f"{dest}: {len(utterances)} of the {len(data.utterances)} utterances in {data.path}")


def choose(data: DataDir, count: int, how: Choice) -> list[str]:
    """`count` utterances in all, or for each speaker. "spread" and "per-spk" pick the ones that Kaldi picks."""
    utts = data.utterances
    if how == "per-spk":
        return [utt for own in data.spk2utt.values() for utt in own[:: max(1, len(own) // count)][:count]]
    if count > len(utts):
        raise UserError(f"{data.path}: {count} utterances were asked for, but it has {len(utts)}")
    if how == "speakers":
        chosen: list[str] = []
        for own in random.Random(0).sample(list(data.spk2utt.values()), len(data.spk2utt)):
            chosen += own if len(chosen) < count else []
        return chosen
    if how == "shortest":
        return sorted(utts, key=_lengths(data).__getitem__)[:count]
    return {"first": utts[:count], "last": utts[-count:], "spread": _spread(utts, count)}[how]


def _spread(utts: list[str], count: int) -> list[str]:
    if count in (0, len(utts)):
        return utts[:count]
    middle = len(utts) // 2
    return _spread(utts[:middle], count // 2) + _spread(utts[middle:], count - count // 2)


def _lengths(data: DataDir) -> dict[str, float]:
    for name in filter(data.__contains__, ("utt2num_frames", "utt2dur")):
        return {utt: data.number(name, utt) for utt in data.utterances}
    if data.tables.get("feats.scp", {}).keys() >= set(data.utterances):
        return {utt: Location.parse(entry).shape()[0] for utt, entry in data["feats.scp"].items()}
    return {utt: audio.seconds for utt, audio in read_audio(data)}


def combine(dest: Path, sources: Sequence[Path], extra_files: Sequence[str] = (), skip_fix: bool = False) -> None:
    parts = [DataDir.read(source, extra=extra_files) for source in sources]
    for source in sources:
        _check_apart(source, dest)
    shifts = {
        read_text(file).strip()
        for part in parts
        if "feats.scp" in part and (file := part.path / "frame_shift").exists()
    }
    if len(shifts) > 1:
        raise UserError(f"{dest}: features with different frame shifts cannot be combined: {some_of(sorted(shifts))}")
    names = {name for part in parts for name in part.tables}
    for part in parts:
        _fill_in(part, names)
    tables = {}
    for name in sorted(names):
        if lacking := [str(part.path) for part in parts if name not in part]:
            logger.warning(f"{dest}: leaving out {name}, which is not in {some_of(lacking)}")
        elif name == "cmvn.scp" and _repeats(parts, name):
            logger.warning(f"{dest}: leaving out cmvn.scp, since speakers recur; run steps/compute_cmvn_stats.sh")
        elif repeats := _repeats(parts, name):
            raise UserError(f"{dest}: the sources' {name} differ for {some_of(repeats)}; give one a --utt-prefix")
        else:
            tables[name] = {key: value for part in parts for key, value in part[name].items()}
    combined = DataDir(dest, tables)
    if not skip_fix:
        combined, _ = _complete(combined)
    save(combined, dest)
    for shift in shifts:
        write_text(dest / "frame_shift", f"{shift}\n")
    logger.info(f"{dest}: {len(combined.utterances)} utterances from {len(parts)} directories")


def _fill_in(data: DataDir, wanted: Collection[str]) -> None:
    """Add the tables that go without saying."""
    if "segments" in wanted and "wav.scp" in data and "segments" not in data:
        data.tables["segments"] = {utt: f"{utt} 0 {audio.seconds:.7f}" for utt, audio in read_audio(data)}
    if "utt2uniq" in wanted:
        data.tables.setdefault("utt2uniq", {utt: utt for utt in data.utterances})


def _repeats(parts: list[DataDir], name: str) -> list[str]:
    """The ids that have different values in different parts."""
    seen: Table = {}
    return [key for part in parts for key, value in part[name].items() if seen.setdefault(key, value) != value]


def split(path: Path, count: int, per_utt: bool) -> None:
    """Write Kaldi's `splitN/1` to `splitN/N`. Scripts loop over all N, so fewer will not do."""
    data = DataDir.read(path)
    groups = [[utt] for utt in data.utterances] if per_utt else list(group(data.utt2spk).values())
    if len(groups) < count:
        unit = "utterances" if per_utt else "speakers (--per-utt ignores them)"
        raise UserError(f"{path}: cannot make {count} parts from {len(groups)} {unit}")
    size, extra = divmod(len(groups), count)
    cuts = [part * size + min(part, extra) for part in range(count + 1)] if per_utt else _kaldis_cuts(groups, count)
    for number, (start, stop) in enumerate(itertools.pairwise(cuts), 1):
        part = data.subset([utt for utts in groups[start:stop] for utt in utts])
        save(part, path / f"split{count}{'utt' if per_utt else ''}" / str(number), path)


def _kaldis_cuts(speakers: list[list[str]], count: int) -> list[int]:
    """Where split_scp.pl cuts. From equal numbers of speakers, it moves a cut while that evens out its two sides."""
    before = [0, *itertools.accumulate(map(len, speakers))]  # The utterances before each possible cut.
    cuts, earlier = [-(-part * len(speakers) // count) for part in range(count + 1)], None
    while cuts != earlier:
        earlier = cuts.copy()
        for cut, step in (move for part in range(count) for move in ((part + 1, -1), (part, 1))):
            if 0 < cut < count:
                middle = (before[cuts[cut - 1]] + before[cuts[cut + 1]]) / 2
                if abs(before[cuts[cut] + step] - middle) < abs(before[cuts[cut]] - middle):
                    cuts[cut] += step
    return cuts

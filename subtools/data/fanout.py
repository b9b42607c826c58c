"""The one fan-out behind `--nj` and `--cmd`.

Its output is a folder named after everything that went in, which never changes once it is there. So work that is
up to date is skipped, and nothing is replaced under a running reader. Job N leaves its archives and `N.json`, a
result for each utterance; `record.json` says how the folder was made.
"""

import importlib
import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import BaseModel

from subtools.data.directory import DataDir, Keyed
from subtools.data.stamps import inputs_digest
from subtools.data.tables import Table, write_table
from subtools.errors import UserError, describe, some_of
from subtools.files import check_format, digest, locked, read_json, remove, remove_partials, staged, write_json
from subtools.jobs.dispatch import Jobs
from subtools.jobs.nfs import await_files

FORMAT = 1
MOST_SKIPPED = 0.05
PLACEMENT = {"devices": {"count", "gpu_ids", "threads", "granted"}}  # Settings that do not decide a result.

logger = logging.getLogger(__name__)

Result = dict[str, Any]  # {"skipped": why} for an utterance that gave nothing; "notes" lists things worth counting.
Work = Callable[[DataDir, Path, Any], dict[str, Result]]


@dataclass(frozen=True)
class Output:
    folder: Path
    utterances: list[str]
    already_read: dict[str, Result] | None = None

    @cached_property
    def results(self) -> dict[str, Result]:
        """Without the skipped utterances."""
        results = self.already_read or _read_results(self.folder)
        return {utt: results[utt] for utt in self.utterances if "skipped" not in results[utt]}

    def column(self, name: str) -> dict[str, Any]:
        return {utt: result[name] for utt, result in self.results.items()}

    def script(self, name: str) -> Table:
        """A column of archive locations, as a script file."""
        return {utt: f"{self.folder}/{result[name]}" for utt, result in self.results.items()}


def step_stems(step: str, data: Path, log_dir: Path | None = None, archives: Path | None = None) -> tuple[Path, Path]:
    """For a step that adds to a data directory: those of its archives and its logs, by default in Kaldi's folders."""
    name = f"{step}_{data.resolve().name}"
    return (archives or data / "data") / name, (log_dir or data / "log") / f"make_{name}"


def fan_out(
    work: Work,
    data: DataDir,
    settings: BaseModel,
    stem: Path,
    log: Path,
    jobs: Jobs,
    keep: Keyed = "recording",
    shortcuts: Collection[str] = (),
    warm_up: Callable[[], object] | None = None,
) -> Output:
    """Call `work(part of data, folder/N, settings)` in each job, for a folder `STEM.<digest>`, unless it exists.

    `keep` says what stays in one job. `shortcuts` names tables that save time but do not decide the result.
    `warm_up` loads what all jobs need, so that those on this machine share one start-up.
    """
    header = {"format": FORMAT, "work": f"{work.__module__}:{work.__name__}"}
    deciding = header | settings.model_dump(mode="json", exclude=PLACEMENT)
    inputs = data.without(*shortcuts)
    folder = stem.absolute().with_name(f"{stem.name}.{digest(deciding, inputs_digest(inputs))}")
    with locked(folder.with_name(f".{folder.name}.lock")):
        if _is_whole(folder):
            logger.info(f"{data.path}: {stem.name} is up to date")
            return Output(folder, data.utterances)
        remove(folder)  # Someone has deleted a part of it.
        remove_partials(folder.parent, folder.name)
        if warm_up and jobs.forks:
            warm_up()
        with staged(folder) as partial:
            write_json(partial / "record.json", header | settings.model_dump(mode="json"))
            _run(partial, data.split(jobs.nj, keep), log, jobs.cmd)
            write_json(partial / "files.json", sorted(file.name for file in partial.iterdir()))
            results = _read_results(partial)
            _check_results(results, folder, data, skip_list=log.with_name(f"{log.name}.skipped"))
    return Output(folder, data.utterances, results)


def _is_whole(folder: Path) -> bool:
    listing = folder / "files.json"
    return listing.exists() and all((folder / name).exists() for name in read_json(listing))


def _run(folder: Path, parts: list[DataDir], log: Path, cmd: str) -> None:
    inputs = [folder / f"{job}.input" for job in range(1, len(parts) + 1)]
    for file, part in zip(inputs, parts):
        file.write_text(json.dumps([str(part.path), part.tables]))
    try:
        Jobs(len(parts), cmd).run(log, ["job", str(folder)], lambda job: run_job(folder, job))
    except UserError:
        for file in sorted(folder.glob("*.error")):
            raise UserError(f"{read_json(file)} (log: {log}.{file.stem}.log)") from None
        raise
    await_files(file.with_suffix(".json") for file in inputs)
    for file in inputs:
        file.unlink()


def run_job(folder: Path, job: int) -> int:
    """What a job does, here or on a cluster. Returns its exit status."""
    record = read_json(folder / "record.json")
    module, _, name = record.pop("work").partition(":")
    work = getattr(importlib.import_module(module), name)
    del record["format"]
    path, tables = read_json(folder / f"{job}.input")
    try:
        settings = get_type_hints(work)["settings"].model_validate(record)
        results = work(DataDir(Path(path), tables), folder / str(job), settings)
        (folder / f"{job}.json").write_text(json.dumps(results))
    except (UserError, OSError) as error:
        print(describe(error), file=sys.stderr)
        write_json(folder / f"{job}.error", describe(error))
        return 1
    print(f"Done {len(results)} utterances")
    return 0


def _read_results(folder: Path) -> dict[str, Result]:
    return {utt: result for file in folder.glob("[0-9]*.json") for utt, result in read_json(file).items()}


def _check_results(results: dict[str, Result], folder: Path, data: DataDir, skip_list: Path) -> None:
    if missing := [utt for utt in data.utterances if utt not in results]:
        raise UserError(f"{folder}: the jobs returned nothing for {some_of(missing)}")
    skipped = {utt: result["skipped"] for utt, result in results.items() if "skipped" in result}
    notes = Counter(note for result in results.values() for note in result.get("notes", ()))
    if notes:
        logger.info(
            f"{data.path}: of {len(results)} utterances, " + "; ".join(f"{n} {note}" for note, n in notes.items())
        )
    skip_list.unlink(missing_ok=True)
    if skipped:
        write_table(skip_list, skipped)
        message = f"{data.path}: skipped {len(skipped)} of {len(results)} utterances, listed in {skip_list}"
        if len(skipped) > MOST_SKIPPED * len(results):
            raise UserError(f"{message}; that is over {MOST_SKIPPED:.0%} ({next(iter(skipped.values()))})")
        logger.warning(message)


def record_beside(archive: str) -> dict[str, Any] | None:
    """How an archive was made, or None if it is not from a fan-out."""
    return _record(archive.rpartition("/")[0])


@lru_cache(maxsize=256)
def _record(folder: str) -> dict[str, Any] | None:
    if not (file := Path(folder, "record.json")).exists():
        return None
    if not (isinstance(record := read_json(file), dict) and "work" in record):
        return None  # Another program's file.
    check_format(file, record.get("format"), FORMAT)
    return record

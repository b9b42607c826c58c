"""Reading what an experiment folder holds so far. Nothing outside the folder is needed."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import TypeAdapter, ValidationError

from subtools.asr.search import Record
from subtools.errors import UserError
from subtools.files import read_json, read_text
from subtools.report.trials import ScoreDetails
from subtools.report.words import WordDetails
from subtools.speaker import backend
from subtools.speaker.model import SpeakerModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    settings: dict[str, str]  # By the dotted keys that --set takes.
    metrics: list[dict[str, Any]]
    results: dict[str, dict[str, float]]  # Test set, figure.
    details: dict[str, ScoreDetails | WordDetails]  # For the test sets that have them.
    is_finished: bool

    @classmethod
    def read(cls, path: Path, name: str) -> Self:
        results = _results(path / "results.json")
        details = {test: found for test, figures in results.items() if (found := _details(path, test, figures))}
        return cls(name, _settings(path), _metrics(path / "metrics.jsonl"), results, details, (path / "model").exists())

    def curve(self, split: str, metric: str) -> list[tuple[int, float]]:
        return [(row["step"], row[metric]) for row in self.metrics if row["split"] == split and metric in row]


def find_experiments(paths: Sequence[Path]) -> list[Path]:
    """A folder of experiments stands for them all. What else `exp/*` names is passed over, but a typo is not."""
    found: list[Path] = []
    for path in paths:
        if _is_experiment(path):
            found.append(path)
        elif inside := [folder for folder in sorted(path.glob("[!.]*/")) if _is_experiment(folder)]:
            found += inside
        elif not path.exists():
            raise UserError(f"{path}: no such folder")
        elif path.is_dir() and len(paths) > 1:
            logger.warning(f"{path}: left out, since it is not an experiment folder")
    if not found:
        hint = f"; did you mean {paths[0].parent}?" if _is_experiment(paths[0].parent) else ""
        raise UserError(f"{paths[0]}: not an experiment folder, such as exp/NAME after stage 3{hint}")
    return list({path.resolve(): path for path in found}.values())


def _is_experiment(path: Path) -> bool:
    return (path / "config.yaml").is_file() and not (path / "model.json").exists()


def differ_in_size(runs: Sequence[Run], test: str) -> bool:
    """Then sets of one name are not the same data."""
    return len({run.details[test].size for run in runs if test in run.details}) > 1


def differing(runs: Sequence[Run]) -> list[str]:
    """Keys that only some runs have, such as another network's, come last."""
    values = {key: {other.settings.get(key) for other in runs} for run in runs for key in run.settings}
    keys = [key for key in values if len(values[key]) > 1]
    return sorted(keys, key=lambda key: (None in values[key], key.partition(".")[0]))


def figures_by_test(runs: Sequence[Run]) -> dict[str, dict[str, list[float | None]]]:
    """For each test set and figure, every run's value."""
    table: dict[str, dict[str, list[float | None]]] = {}
    for number, run in enumerate(runs):
        for test, figures in run.results.items():
            for name, value in figures.items():
                table.setdefault(test, {}).setdefault(name, [None] * len(runs))[number] = value
    return table


def _settings(path: Path) -> dict[str, str]:
    try:
        config = yaml.safe_load(read_text(path / "config.yaml"))
    except yaml.YAMLError:
        config = None
    if not (isinstance(config, dict) and "task" in config):
        raise UserError(f"{path / 'config.yaml'}: not a config; `subtools config` shows what is wrong with it")
    if (path / "run.json").exists() and isinstance(run := read_json(path / "run.json"), dict):
        config["data"] = run.get("data")
    # Stages 4 and 5 can run again with other settings, so theirs come from the model and not from the config.
    config.pop("backend", None)
    if (path / "model" / backend.FILE).exists():
        config["backend"] = str(backend.Backend.load(SpeakerModel.read(path / "model")))
    if (path / "model/graph/graph.json").exists():
        config["search"] = Record.read(path / "model/graph").search.model_dump()
    return dict(_flattened(config))


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _flattened(item, f"{key}.{name}".lstrip("."))
    else:
        yield key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _metrics(path: Path) -> list[dict[str, Any]]:
    lines = read_text(path).split("\n") if path.exists() else []
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line)
            figures = {name: float(value) for name, value in row.items() if name != "split"}
            rows.append(figures | {"step": int(row["step"]), "split": row["split"]})
        except (ValueError, TypeError, KeyError, AttributeError):
            if line.strip() and number < len(lines):  # A running trainer may be in the middle of the last line.
                raise UserError(f"{path}:{number}: expected a JSON object with step, split and figures") from None
    return rows


def _results(path: Path) -> dict[str, dict[str, float]]:
    try:
        return TypeAdapter(dict[str, dict[str, float]]).validate_python(read_json(path) if path.exists() else {})
    except ValidationError:
        raise UserError(f'{path}: expected figures for each test set, as in {{"test": {{"eer": 4.2}}}}') from None


def _details(path: Path, test: str, figures: dict[str, float]) -> ScoreDetails | WordDetails | None:
    """None unless they come from the scoring that gave `figures`."""
    details: ScoreDetails | WordDetails
    if (file := path / f"scores_{test}.details.json").exists():
        details = ScoreDetails.parse(read_json(file), file)
        rate = details.eer
    elif (file := path / f"decode_{test}/per_utt").exists():
        details = WordDetails.read(file)
        rate = details.share("SID")
    else:
        return None
    if round(rate, 3) in (figures.get(name) for name in ("eer", "wer", "cer")):
        return details
    logger.warning(f"{file}: left out, since its error rate of {rate:.2f}% is not the one in results.json")
    return None

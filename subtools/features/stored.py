"""What is known about a feats.scp entry.

Our archives have a record beside them: the options, and for each matrix its frames' log energy and a fingerprint of
its audio. It is found from the entry, so it follows the features through any subset, copy or merge of script files.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from subtools.data.archives import Location
from subtools.data.directory import DataDir
from subtools.data.fanout import Result, record_beside
from subtools.data.matrices import ALL
from subtools.data.rows import Rows
from subtools.data.stamps import fingerprint
from subtools.data.utterances import read_audio
from subtools.errors import UserError
from subtools.features.options import FeatureOptions
from subtools.files import read_json
from subtools.options import Options

Frames = TypeVar("Frames", bound=Rows, covariant=True)


class Features(NamedTuple, Generic[Frames]):
    frames: Frames  # (time, dim). Audio shorter than one frame has none.
    log_energy: np.ndarray  # (time,), whether or not it is among the features.


class FeatureSettings(Options):
    features: FeatureOptions
    compress: bool = True


@dataclass(frozen=True)
class Origin:
    options: FeatureOptions
    fingerprint: str | None
    energy: Location

    def log_energy(self) -> np.ndarray:
        return self.energy.load()

    def is_from(self, data: DataDir, utt: str) -> bool:
        """Audio that is out of reach gets the benefit of the doubt."""
        return fingerprint(data, utt) in (None, self.fingerprint)


def origin(location: Location) -> Origin | None:
    """None for features that another tool made."""
    if not (archive := _archive(location.path)):
        return None
    options, results = archive
    folder, _, name = location.path.rpartition("/")
    if not (result := results.get(f"{name}:{location.offset}")):
        return None
    energy = Location.parse(f"{folder}/{result['energy']}")._replace(rows=location.rows)
    return Origin(options, result["audio"], energy)


@lru_cache(maxsize=256)
def _archive(path: str) -> tuple[FeatureOptions, dict[str, Result]] | None:
    record = record_beside(path)
    if not record or not record["work"].endswith(":_features_job"):
        return None
    options = FeatureSettings.parse({"features": record["features"]}, Path(path).parent).features
    results = read_json(Path(path).with_suffix(".json")).values()
    return options, {result["feats"]: result for result in results if "feats" in result}


def check_origins(data: DataDir) -> None:
    """Raise an error if features of ours are of several kinds, or from other audio than the directory now has."""
    scp = data.path / "feats.scp"
    locations = {utt: Location.parse(entry) for utt, entry in data.tables.get("feats.scp", {}).items()}
    origins = {utt: made for utt, location in locations.items() if location.rows == ALL and (made := origin(location))}
    if len(kinds := {made.options: utt for utt, made in origins.items()}) > 1:
        raise UserError(f"{scp}: {' and '.join(list(kinds.values())[:2])} were made with different options")
    if doubtful := [utt for utt, made in origins.items() if not made.is_from(data, utt)]:  # Perhaps only copied.
        from subtools.features.from_audio import compute

        for utt, audio in read_audio(data.subset(doubtful)):
            stored, fresh = origins[utt].log_energy(), compute(data, utt, audio, origins[utt].options).log_energy
            if stored.shape != fresh.shape or not np.allclose(stored, fresh, atol=0.01):
                raise UserError(f"{scp}: {utt} is left over from other audio; make the features again")

"""A speaker model's front end: everything between a data directory and the frames that its network sees."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

from subtools.data.archives import load
from subtools.data.directory import DataDir
from subtools.data.rows import Rows, blocks, gather
from subtools.data.utterances import in_recording_order
from subtools.errors import UserError, located
from subtools.features import reader as feature_reader
from subtools.features.cmvn import SlidingCmvn
from subtools.features.cmvn_step import global_statistics
from subtools.features.online_cmvn import OnlineCmvn, OnlineCmvnOptions
from subtools.features.options import FbankOptions, FeatureOptions
from subtools.features.reader import FeatureReader, is_ours
from subtools.features.vad import EnergyVad
from subtools.jobs.dispatch import Jobs
from subtools.options import Options

TABLES = (*feature_reader.TABLES, "vad.scp")
Cmvn = Annotated[SlidingCmvn | OnlineCmvnOptions, Field(discriminator="type")]


class Input(NamedTuple):
    utt: str
    speed: float
    frames: Rows  # The voiced frames, or all if none is voiced. Audio below one frame has none.
    notes: list[str]


class FrontEnd(Options):
    features: FeatureOptions = FbankOptions()
    cmvn: Cmvn | None = SlidingCmvn(cmn_window=300, center=True)
    vad: EnergyVad | None = EnergyVad()
    global_stats: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # For online CMVN.

    def fitted(self, data: DataDir, jobs: Jobs) -> Self:
        """With the statistics that it needs from the training data."""
        if self.global_stats or not isinstance(self.cmvn, OnlineCmvnOptions):
            return self
        stats = global_statistics(data, self.features, jobs)
        return self.model_copy(update={"global_stats": tuple(map(tuple, stats.tolist()))})

    def inputs(self, data: DataDir, speeds: Sequence[float] = (1.0,), as_stored: bool = False) -> Iterator[Input]:
        """Each utterance at each speed. None depends on another, so online CMVN has no speaker history."""
        with closing(FeatureReader(data, self.features, as_stored)) as reader:
            for utt in in_recording_order(data):
                for speed in speeds:
                    features, voiced = self.read(reader, utt, speed)
                    silent = [] if voiced is None or voiced.any() else ["without a voiced frame, and so used whole"]
                    yield Input(utt, speed, self.selected(features, voiced), [*reader.notes, *silent])

    def selected(self, features: Rows, voiced: np.ndarray | None) -> Rows:
        """The voiced frames, or all if none is voiced, normalised."""
        pieces = self.normalised(features)
        if voiced is not None and voiced.any():
            pieces = (piece[mask] for piece, mask in zip(pieces, blocks(voiced)))
        return gather(pieces, self.features.dim)

    def normalised(self, features: Rows) -> Iterator[np.ndarray]:
        if isinstance(self.cmvn, OnlineCmvnOptions):
            return map(OnlineCmvn(np.array(self.global_stats), self.cmvn).accept, blocks(features))
        return self.cmvn.blocks(features) if self.cmvn else blocks(features)

    def read(self, reader: FeatureReader, utt: str, speed: float) -> tuple[Rows, np.ndarray | None]:
        """The features, and which of them are voiced."""
        if not self.vad:
            return reader.frames(utt, speed), None
        scp = reader.data.path / "vad.scp"
        if entry := _given_vad(reader.data, utt):
            frames = reader.frames(utt, speed)
            with located(f"{scp}: {utt}"):
                return frames, _stretched(load(entry), len(frames), speed)
        if not (features := reader.with_energy(utt, speed)):
            raise UserError(f"{scp}: nothing for {utt}; run steps/compute_vad_decision.sh")
        return features.frames, self.vad(features.log_energy)


def _given_vad(data: DataDir, utt: str) -> str | None:
    """The user's own decisions. Ours are made afresh if they can be, so that they follow the model's options."""
    entry = data.tables.get("vad.scp", {}).get(utt)
    return None if entry and is_ours(entry) and ("wav.scp" in data or is_ours(data["feats.scp"][utt])) else entry


def _stretched(voiced: np.ndarray, count: int, speed: float) -> np.ndarray:
    if voiced.ndim != 1 or not len(voiced) or abs(len(voiced) - count * speed) > 3 + 3 * speed:
        raise UserError(f"expected a vector for {count * speed:.0f} frames, found shape {voiced.shape}")
    return voiced[(np.arange(count) * speed).astype(int).clip(max=len(voiced) - 1)] != 0

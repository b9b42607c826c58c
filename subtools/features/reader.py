"""A data directory's features for a model: from feats.scp where they fit its options, or else from the audio."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from subtools.data.archives import Location, as_features
from subtools.data.audio import is_command
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.fanout import record_beside
from subtools.data.matrices import read_array, write_array
from subtools.data.rows import MOST_IN_MEMORY, Rows, blocks
from subtools.data.stamps import fingerprint
from subtools.data.utterances import AudioReader
from subtools.data.validate import SLACK
from subtools.errors import UserError, describe, located
from subtools.features.options import FeatureOptions, misfit
from subtools.features.stored import Features, Origin, origin

TABLES = (*AUDIO_TABLES, "feats.scp")


@dataclass(frozen=True)
class Stored:
    """The `Rows` of a feats.scp entry."""

    where: str
    location: Location
    length: int
    origin: Origin | None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.length)
        first = self.location.rows.start or 0
        with located(self.where):
            return as_features(self.location._replace(rows=slice(first + start, first + stop)).load())

    def read(self) -> Rows:
        return self if self.length > MOST_IN_MEMORY else self[:]


class FeatureReader:
    """It keeps the last recording open, so go through the utterances `in_recording_order`, and `close` it."""

    def __init__(self, data: DataDir, options: FeatureOptions, as_stored: bool = False) -> None:
        """`as_stored` rounds computed features as storing would, so that feats.scp cannot change what is trained."""
        self.data, self.options, self._as_stored = data, options, as_stored
        self.notes: list[str] = []  # What was done to the last utterance's audio unasked, for the log.
        self._audio = AudioReader(data)
        self.close = self._audio.close

    def frames(self, utt: str, speed: float = 1.0) -> Rows:
        stored = self._stored(utt, speed)
        return self._computed(utt, speed).frames if stored is None else stored.read()

    def with_energy(self, utt: str, speed: float) -> Features | None:
        """None if there are only another tool's features, and no audio."""
        if (stored := self._stored(utt, speed)) and stored.origin:
            return Features(stored.read(), stored.origin.log_energy())
        return self._computed(utt, speed) if stored is None or "wav.scp" in self.data else None

    def pieces(self, utt: str) -> Iterator[np.ndarray]:
        """The frames as they come, without waiting for the end of the audio."""
        if stored := self._stored(utt, 1.0):
            yield from blocks(stored)
        elif self.options.subtract_mean:
            yield from blocks(self._computed(utt, 1.0).frames)
        else:
            from subtools.features import from_audio

            audio = self._audio[utt]
            self.notes = from_audio.conversions(audio, self.options)
            with located(f"{self.data.path}: utterance {utt}"):
                yield from from_audio.pieces(self.data, utt, audio, self.options)

    def _computed(self, utt: str, speed: float) -> Features:
        from subtools.features import from_audio

        audio = self._audio[utt]
        self.notes = from_audio.conversions(audio, self.options)
        with located(f"{self.data.path}: utterance {utt}"):
            features = from_audio.compute(self.data, utt, audio, self.options, speed)
        if self._as_stored and speed == 1 and isinstance(features.frames, np.ndarray) and len(features.frames):
            write_array(stored := io.BytesIO(), features.frames, compress=True)
            return features._replace(frames=read_array(io.BytesIO(stored.getvalue())))
        return features

    def _stored(self, utt: str, speed: float) -> Stored | None:
        """None if the features are to be computed."""
        self.notes = []
        if not (entry := self.data.tables.get("feats.scp", {}).get(utt)):
            return None
        with located(where := f"{self.data.path / 'feats.scp'}: {utt}"):
            try:
                return self._fitting(where, utt, Location.parse(entry), speed)
            except (Misfit, FileNotFoundError) as error:
                if "wav.scp" not in self.data:
                    raise UserError(f"{describe(error)}, and there is no wav.scp to compute from") from None
        return None

    def _fitting(self, where: str, utt: str, location: Location, speed: float) -> Stored:
        if speed != 1:
            raise Misfit(f"features at speed {speed:g} are needed (see examples.speeds)")
        if (made := origin(location)) and (cause := misfit(made.options, self.options, "the model")):
            raise Misfit(cause)
        if (shape := location.shape())[1:] != (self.options.dim,):
            raise Misfit(f"the features have shape {shape}, but the model takes dimension {self.options.dim}")
        if not (made.is_from(self.data, utt) if made else self._lasts(utt, shape[0])):
            raise Misfit("the features are from other audio")
        return Stored(where, location, shape[0], made)

    def _lasts(self, utt: str, frames: int) -> bool:
        """Whether the audio has this length. It is taken on trust if it is gone, or would take a command to get."""
        if is_command(self.data.tables.get("wav.scp", {}).get(self.data.recording(utt), "|")):
            return True
        seconds = frames * self.options.frame_shift / 1000
        return not fingerprint(self.data, utt) or abs(self._audio[utt].seconds - seconds) <= SLACK


class Misfit(UserError):
    """Stored features that a model cannot use."""


def shortcuts(data: DataDir) -> list[str]:
    """The script files that only save work, because the same can be computed from the audio."""
    names = [name for name in ("feats.scp", "vad.scp") if name in data and "wav.scp" in data]
    return [name for name in names if all(map(is_ours, data[name].values()))]


def is_ours(entry: str) -> bool:
    return record_beside(entry) is not None

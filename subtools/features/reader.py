"""A data directory's features for a model: from feats.scp where they fit its options, or else from the audio."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from subtools.data.archives import Location, as_features
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.fanout import record_beside
from subtools.data.matrices import ALL
from subtools.data.utterances import AudioReader
from subtools.errors import UserError, located
from subtools.features.options import FeatureOptions
from subtools.features.stored import Origin, origin

TABLES = (*AUDIO_TABLES, "feats.scp")
PIECE = 8192  # Stored frames read at a time.


class Stored(NamedTuple):
    location: Location
    frames: int
    origin: Origin | None


class Features(NamedTuple):
    frames: np.ndarray  # (time, dim). Audio shorter than one frame has none.
    log_energy: np.ndarray | None


class FeatureReader:
    """It keeps the last recording open, so go through the utterances `in_recording_order`, and `close` it."""

    def __init__(self, data: DataDir, options: FeatureOptions) -> None:
        self.data, self.options = data, options
        self.notes: list[str] = []  # What was done to the last utterance's audio unasked, for the log.
        self._audio = AudioReader(data)
        self.close = self._audio.close

    def whole(self, utt: str, speed: float = 1.0, with_energy: bool = False) -> Features:
        """The energy is there if it was asked for, unless there are only another tool's features and no audio."""
        self.notes = []
        stored = self._stored(utt, speed)
        if stored and (stored.origin or not with_energy or "wav.scp" not in self.data):
            with located(f"{self.data.path / 'feats.scp'}: {utt}"):
                energy = stored.origin.log_energy() if stored.origin and with_energy else None
                return Features(as_features(stored.location.load()), energy)

        from subtools.features import from_audio

        audio = self._audio[utt]
        self.notes = from_audio.conversions(audio, self.options)
        with located(f"{self.data.path}: utterance {utt}"):
            return Features(*from_audio.compute(self.data, utt, audio, self.options, speed))

    def pieces(self, utt: str) -> Iterator[np.ndarray]:
        """The frames of `whole` a piece at a time, so that memory does not grow with the recording."""
        self.notes = []
        stored = self._stored(utt, 1.0)
        if stored and stored.frames > PIECE and stored.location.rows == ALL:
            for first in range(0, stored.frames, PIECE):
                rows = slice(first, min(first + PIECE, stored.frames))
                with located(f"{self.data.path / 'feats.scp'}: {utt}"):
                    piece = as_features(stored.location._replace(rows=rows).load())
                yield piece
        elif stored or self.options.subtract_mean:
            yield self.whole(utt).frames
        else:
            from subtools.features import from_audio

            audio = self._audio[utt]
            self.notes = from_audio.conversions(audio, self.options)
            with located(f"{self.data.path}: utterance {utt}"):
                yield from from_audio.pieces(self.data, utt, audio, self.options)

    def _stored(self, utt: str, speed: float) -> Stored | None:
        """None if the features are to be computed."""
        if not (entry := self.data.tables.get("feats.scp", {}).get(utt)):
            return None
        with located(f"{self.data.path / 'feats.scp'}: {utt}"):
            location = Location.parse(entry)
            made = origin(location)
            if not (misfit := self._misfit(utt, made, speed)):
                shape = location.shape()
                if shape[1:] == (self.options.dim,):
                    return Stored(location, shape[0], made)
                misfit = f"the features have shape {shape}, but the model takes dimension {self.options.dim}"
            if "wav.scp" not in self.data:
                raise UserError(f"{misfit}, and there is no wav.scp to compute them from")
        return None

    def _misfit(self, utt: str, made: Origin | None, speed: float) -> str | None:
        if speed != 1:
            return f"features at speed {speed:g} are needed (see examples.speeds)"
        if made and made.options != self.options:
            wanted, found = dict(self.options), dict(made.options)
            name = next(name for name in ("type", *wanted) if wanted[name] != found[name])
            return f"the features were made with {name}={found[name]}, but the model takes {wanted[name]}"
        if made and not made.is_from(self.data, utt):
            return "the features are from other audio"
        return None


def shortcuts(data: DataDir) -> list[str]:
    """The script files that only save work, because the same can be computed from the audio."""
    names = [name for name in ("feats.scp", "vad.scp") if name in data and "wav.scp" in data]
    return [name for name in names if all(map(is_ours, data[name].values()))]


def is_ours(entry: str) -> bool:
    return record_beside(entry) is not None

"""A model's front end: everything between a data directory and the frames that its network sees."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from subtools.data.archives import Location, as_features, load
from subtools.data.directory import AUDIO_TABLES, DataDir
from subtools.data.fanout import record_beside
from subtools.data.utterances import AudioReader, in_recording_order
from subtools.errors import UserError, located
from subtools.features.cmvn import SlidingCmvn
from subtools.features.options import FbankOptions, FeatureOptions
from subtools.features.stored import Origin, origin
from subtools.features.vad import EnergyVad
from subtools.options import Options

TABLES = (*AUDIO_TABLES, "feats.scp", "vad.scp")


class Input(NamedTuple):
    utt: str
    speed: float
    frames: np.ndarray  # (time, dim): the voiced frames, or all if none is voiced. Audio below one frame has none.
    notes: list[str]


class FrontEnd(Options):
    features: FeatureOptions = FbankOptions()
    cmvn: SlidingCmvn | None = SlidingCmvn(cmn_window=300, center=True)
    vad: EnergyVad | None = EnergyVad()

    def inputs(self, data: DataDir, speeds: Sequence[float] = (1.0,)) -> Iterator[Input]:
        """Each utterance at each speed: from feats.scp where that fits this front end, or else from the audio."""
        with closing(AudioReader(data)) as reader:
            for utt in in_recording_order(data):
                for speed in speeds:
                    features, voiced, notes = self._stored(data, utt, speed) or self._computed(reader, utt, speed)
                    if self.cmvn and len(features):
                        features = self.cmvn(features)
                    if voiced is not None and voiced.any():
                        features = features[voiced]
                    elif voiced is not None:
                        notes.append("without a voiced frame, and so used whole")
                    yield Input(utt, speed, features, notes)

    def _computed(self, reader: AudioReader, utt: str, speed: float) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
        from subtools.features import from_audio

        audio = reader[utt]
        with located(f"{reader.data.path}: utterance {utt}"):
            features, log_energy = from_audio.compute(reader.data, utt, audio, self.features, speed)
        voiced = self._given_vad(reader.data, utt, len(features), speed)
        if self.vad and voiced is None:
            voiced = self.vad(log_energy)
        return features, voiced, from_audio.conversions(audio, self.features)

    def _stored(self, data: DataDir, utt: str, speed: float) -> tuple[np.ndarray, np.ndarray | None, list[str]] | None:
        """None if the features are to be computed."""
        if not (entry := data.tables.get("feats.scp", {}).get(utt)):
            return None
        with located(f"{data.path / 'feats.scp'}: {utt}"):
            location = Location.parse(entry)
            made = origin(location)
            if not (misfit := self._misfit(data, utt, made, speed)):
                features = as_features(location.load())
                if features.shape[1] != self.features.dim:
                    misfit = f"the features have dimension {features.shape[1]}, but the model takes {self.features.dim}"
            if misfit and "wav.scp" not in data:
                raise UserError(f"{misfit}, and there is no wav.scp to compute them from")
        if misfit:
            return None
        voiced = self._given_vad(data, utt, len(features), speed)
        if self.vad and voiced is None:
            if not made and "wav.scp" in data:
                return None  # Only the audio can give the frames' energy.
            if not made:
                raise UserError(f"{data.path / 'vad.scp'}: nothing for {utt}; run steps/compute_vad_decision.sh")
            voiced = self.vad(made.log_energy())
        return features, voiced, []

    def _misfit(self, data: DataDir, utt: str, made: Origin | None, speed: float) -> str | None:
        if speed != 1:
            return f"features at speed {speed:g} are needed (see examples.speeds)"
        if made and made.options != self.features:
            wanted, found = dict(self.features), dict(made.options)
            name = next(name for name in ("type", *wanted) if wanted[name] != found[name])
            return f"the features were made with {name}={found[name]}, but the model takes {wanted[name]}"
        if made and not made.is_from(data, utt):
            return "the features are from other audio"
        return None

    def _given_vad(self, data: DataDir, utt: str, count: int, speed: float) -> np.ndarray | None:
        """The user's own decisions. Ours are made afresh, so that they always follow the model's options."""
        entry = data.tables.get("vad.scp", {}).get(utt)
        if not (self.vad and entry):
            return None
        with located(f"{data.path / 'vad.scp'}: {utt}"):
            if _is_ours(entry) and ("wav.scp" in data or _is_ours(data["feats.scp"][utt])):
                return None
            voiced = load(entry)
            if voiced.ndim != 1 or not len(voiced) or abs(len(voiced) - count * speed) > 3 + 3 * speed:
                raise UserError(f"expected a vector for {count * speed:.0f} frames, found shape {voiced.shape}")
        return voiced[(np.arange(count) * speed).astype(int).clip(max=len(voiced) - 1)] != 0


def shortcuts(data: DataDir) -> list[str]:
    """The script files that only save the front end work, because it can compute the same from the audio."""
    names = [name for name in ("feats.scp", "vad.scp") if name in data and "wav.scp" in data]
    return [name for name in names if all(map(_is_ours, data[name].values()))]


def _is_ours(entry: str) -> bool:
    return record_beside(entry) is not None

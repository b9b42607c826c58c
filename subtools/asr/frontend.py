"""A recognition model's front end: from features to what its network sees, as a stream."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from subtools.data.archives import read_matrix
from subtools.data.directory import DataDir
from subtools.data.matrices import write_array
from subtools.errors import UserError, located
from subtools.features.cmvn import CmvnOptions, normalise, statistics
from subtools.features.online_cmvn import OnlineCmvn, OnlineCmvnOptions
from subtools.features.options import FeatureOptions, MfccOptions
from subtools.features.reader import FeatureReader
from subtools.files import digest
from subtools.ivector.extractor import Extractor
from subtools.ivector.options import ExtractOptions, TrainOptions
from subtools.options import Options

if TYPE_CHECKING:
    from subtools.ivector.online import History

STATS, EXTRACTOR = "global_cmvn.stats", "extractor"
BLOCK = 1200  # Frames that go through the streams at a time. The outputs for many more would take much memory.
HIRES_MFCC = MfccOptions(use_energy=False, num_mel_bins=40, num_ceps=40, high_freq=-400)


class IvectorConfig(Options):
    train: TrainOptions = TrainOptions()
    extractor: Path | None = None  # A folder with a ready one, to use instead.
    extract: ExtractOptions = ExtractOptions()


class SpeakerCmvn(CmvnOptions):
    """By all of a speaker's utterances, as in some of Kaldi's models. It rules out live audio."""

    type: Literal["speaker"]


class FrontEndConfig(Options):
    features: FeatureOptions = HIRES_MFCC
    cmvn: OnlineCmvnOptions | SpeakerCmvn | None = OnlineCmvnOptions()
    ivectors: IvectorConfig | None = IvectorConfig()

    @property
    def period(self) -> int:
        return self.ivectors.extract.ivector_period if self.ivectors else 1


class Inputs(NamedTuple):
    feats: np.ndarray  # (time, dim)
    ivectors: np.ndarray  # A row for each period. Without i-vectors the rows are empty.

    @classmethod
    def join(cls, pieces: Iterable["Inputs"]) -> Self:
        return cls(*map(np.concatenate, zip(*pieces)))

    def at(self, times: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
        """A frame and an i-vector for each time, in training and decoding alike. The edge frames are repeated."""
        times = np.minimum(np.maximum(times, 0), len(self.feats) - 1)  # Several times as fast as `clip`.
        return self.feats.take(times, axis=0), self.ivectors.take(times // period, axis=0)


class Speaker(NamedTuple):
    """What earlier utterances have told about a voice."""

    cmvn: np.ndarray | None = None
    ivectors: "History | None" = None


Piece = TypeVar("Piece", covariant=True)


class Adapting(Protocol[Piece]):
    def accept(self, frames: np.ndarray) -> Piece: ...

    def finish(self) -> Piece: ...

    @property
    def speaker(self) -> Speaker: ...


@dataclass(frozen=True)
class FrontEnd:
    config: FrontEndConfig
    stats: np.ndarray | None
    extractor: Extractor | None

    @classmethod
    def read(cls, folder: Path, config: FrontEndConfig) -> Self:
        stats = read_matrix(folder / STATS) if isinstance(config.cmvn, OnlineCmvnOptions) else None
        return cls(config, stats, Extractor.read(folder / EXTRACTOR) if config.ivectors else None)

    def __post_init__(self) -> None:
        if self.extractor and self.extractor.feature_dim != self.config.features.dim:
            dims = f"{self.extractor.feature_dim}, but the features have {self.config.features.dim}"
            raise UserError(f"frontend.ivectors: the extractor takes dimension {dims}")

    def write(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        if self.stats is not None:
            with (folder / STATS).open("wb") as file:
                write_array(file, self.stats)
        if self.extractor:
            self.extractor.write(folder / EXTRACTOR)

    @property
    def id(self) -> str:
        stats = None if self.stats is None else self.stats.tolist()
        return digest(self.config.model_dump(), stats, self.extractor and self.extractor.id)

    @property
    def ivector_dim(self) -> int:
        return self.extractor.dim if self.extractor else 0

    def inputs(self, data: DataDir) -> Iterator[tuple[str, Iterator[Inputs], list[str]]]:
        """Each utterance's pieces, and notes for the log, which are there once the pieces have all been taken."""
        return self.through(data, lambda speaker: FrontEndStream(self, speaker))

    def through(
        self, data: DataDir, begin: Callable[[Speaker | None], Adapting[Piece]]
    ) -> Iterator[tuple[str, Iterator[Piece], list[str]]]:
        """Like `inputs`, for any stream that takes raw frames.

        A speaker's utterances go by recording and then by id, and each starts from what those before it have told.
        """
        speakers: dict[str, Speaker] = {}
        left, in_order = Counter(data.utt2spk.values()), partial(sorted, key=data.recording)

        def pieces(utt: str, notes: list[str]) -> Iterator[Piece]:
            name = data.utt2spk[utt]
            if isinstance(self.config.cmvn, SpeakerCmvn) and name not in speakers:
                blocks = (block for other in in_order(data.spk2utt[name]) for block in reader.pieces(other))
                none = np.zeros((2, self.config.features.dim + 1))
                speakers[name] = Speaker(sum(map(statistics, filter(len, blocks)), none))
            stream = begin(speakers.pop(name, None))
            for frames in filter(len, reader.pieces(utt)):
                for first in range(0, len(frames), BLOCK):
                    with located(f"{data.path}: utterance {utt}"):
                        piece = stream.accept(frames[first : first + BLOCK])
                    yield piece
            with located(f"{data.path}: utterance {utt}"):
                piece = stream.finish()
            yield piece
            notes += reader.notes
            left[name] -= 1
            if left[name]:
                speakers[name] = stream.speaker

        with closing(FeatureReader(data, self.config.features)) as reader:
            for utt in in_order(data.utterances):
                notes: list[str] = []
                yield utt, pieces(utt, notes), notes


class FixedCmvn(NamedTuple):
    speaker_stats: np.ndarray
    options: CmvnOptions

    def accept(self, frames: np.ndarray) -> np.ndarray:
        return normalise(frames, self.speaker_stats, self.options)


class FrontEndStream:
    """One utterance. Its i-vectors come a few frames after the features that they belong to."""

    def __init__(self, frontend: FrontEnd, speaker: Speaker | None = None) -> None:
        config, speaker = frontend.config, speaker or Speaker()
        self._none = Inputs(*(np.zeros((0, dim), np.float32) for dim in (config.features.dim, frontend.ivector_dim)))
        self._cmvn: OnlineCmvn | FixedCmvn | None = None
        self._ivectors = None
        if isinstance(config.cmvn, SpeakerCmvn):
            if speaker.cmvn is None:
                raise UserError("the model's CMVN needs all of a speaker's audio first; use `subtools asr decode`")
            self._cmvn = FixedCmvn(speaker.cmvn, config.cmvn)
        elif config.cmvn and frontend.stats is not None:
            self._cmvn = OnlineCmvn(frontend.stats, config.cmvn, speaker.cmvn)
        if config.ivectors and frontend.extractor:
            from subtools.ivector.online import OnlineIvectors

            self._ivectors = OnlineIvectors(frontend.extractor, config.ivectors.extract, speaker.ivectors)

    def accept(self, frames: np.ndarray) -> Inputs:
        ivectors = self._ivectors.accept(frames) if self._ivectors else frames[:, :0]
        return Inputs(self._cmvn.accept(frames) if self._cmvn else frames, ivectors)

    def finish(self) -> Inputs:
        return self._none._replace(ivectors=self._ivectors.finish()) if self._ivectors else self._none

    @property
    def speaker(self) -> Speaker:
        """After `finish`: where the speaker's next utterance starts from."""
        return Speaker(
            self._cmvn.speaker_stats if self._cmvn else None, self._ivectors.history if self._ivectors else None
        )

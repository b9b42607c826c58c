"""A speaker experiment's config."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from subtools.errors import located
from subtools.features.augment import AugmentOptions
from subtools.features.spec_augment import Masks
from subtools.features.speeds import Speeds
from subtools.nn.config import HeadConfig, SpeakerNetworkConfig, XvectorConfig
from subtools.options import Options
from subtools.speaker.backend import BackendOptions
from subtools.speaker.frontend import FrontEnd
from subtools.speaker.model import SpeakerModel
from subtools.training.config import TrainerConfig

INHERITED = {"frontend", "network"}


class ExamplesConfig(Options):
    chunk_frames: int = Field(200, gt=0, le=100_000)
    # Audio at another speed sounds like someone else, and is trained on as a new speaker.
    speeds: Speeds = Field((1.0,), min_length=1)
    valid_share: float = Field(0.02, ge=0, le=0.5)  # Of the utterances, held out for validation,
    valid_limit: int = Field(2000, ge=0)  # but no more than this many.


class SpeakerConfig(TrainerConfig):
    task: Literal["speaker"]
    start_from: Path | None = None  # A model directory.
    frontend: FrontEnd = FrontEnd()
    examples: ExamplesConfig = ExamplesConfig()
    augment: AugmentOptions = AugmentOptions()
    spec_augment: Masks | None = None
    network: SpeakerNetworkConfig = XvectorConfig()
    head: HeadConfig = HeadConfig()
    backend: BackendOptions = BackendOptions()

    @model_validator(mode="before")
    @classmethod
    def _follow_the_start(cls, values: Any) -> Any:
        """A front end or a network that is left out is that of the model."""
        if not isinstance(values, dict) or not isinstance(values.get("start_from"), str) or values.keys() >= INHERITED:
            return values
        with located("start_from"):
            model = SpeakerModel.read(Path(values["start_from"]))
        return model.description.model_dump(mode="json", include=INHERITED) | values

    @model_validator(mode="after")
    def _check_chunks(self) -> Self:
        if self.examples.chunk_frames <= self.network.context:
            raise ValueError(f"examples.chunk_frames must exceed the network's context, {self.network.context} frames")
        if self.augment.is_on and self.frontend.features.subtract_mean:
            raise ValueError("augment reads only a part of an utterance, so use frontend.cmvn and not subtract_mean")
        return self

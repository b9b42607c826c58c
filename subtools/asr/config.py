"""A recognition experiment's config."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from subtools.asr.augment import SpecAugment
from subtools.asr.frontend import FrontEndConfig
from subtools.asr.start import with_defaults
from subtools.asr.supervision import SupervisionOptions
from subtools.features.speeds import Speeds
from subtools.nn.config import TdnnfConfig
from subtools.options import Options
from subtools.training.config import TrainerConfig


class ExamplesConfig(Options):
    speeds: Speeds = Field((0.9, 1.0, 1.1), min_length=1)
    # A speaker's history starts afresh this often, so that the network also sees how a new speaker starts.
    speaker_utterances: int = Field(2, gt=0)
    # With few speakers, these two keep the network from learning them by heart.
    ivector_noise: float = Field(0, ge=0, le=100)  # The deviation of an offset for each utterance. The prior's is 1.
    ivector_dropout: float = Field(0, ge=0, lt=1)  # The share of the utterances that get zeros instead.
    max_frames: int = Field(6000, gt=0)  # Longer utterances are skipped.
    buckets: int = Field(8, gt=0)  # Classes of length. A batch comes from one.
    valid_share: float = Field(0.02, ge=0, le=0.5)  # Of the utterances, held out for validation,
    valid_limit: int = Field(300, ge=0)  # but no more than this many.


class LossConfig(Options):
    leaky_hmm: float = Field(0.1, ge=1e-5, le=1)
    output_l2: float = Field(5e-5, ge=0)


class AsrConfig(TrainerConfig):
    task: Literal["asr"]
    lang: Path = Path("data/lang")
    start_from: Path | None = None  # A model directory, which gives the front end and the network's shape too.
    frontend: FrontEndConfig = FrontEndConfig()
    supervision: SupervisionOptions = SupervisionOptions()
    examples: ExamplesConfig = ExamplesConfig()
    spec_augment: SpecAugment | None = SpecAugment()
    network: TdnnfConfig = TdnnfConfig()
    loss: LossConfig = LossConfig()

    @model_validator(mode="before")
    @classmethod
    def _follow_the_start(cls, values: Any) -> Any:
        starts = isinstance(values, dict) and isinstance(values.get("start_from"), str)
        return with_defaults(values) if starts else values

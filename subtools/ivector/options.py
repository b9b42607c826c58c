"""Options for training an extractor and for using it, under Kaldi's names and with its defaults."""

from typing import Self

from pydantic import Field, model_validator

from subtools.features.online_cmvn import OnlineCmvnOptions
from subtools.options import Options

MOST_CONTEXT = 50


class PosteriorOptions(Options):
    num_gselect: int = Field(5, ge=1, le=1000, description="The most Gaussians that share a frame.")
    min_post: float = Field(0.025, ge=0, lt=0.5, description="Smaller posteriors are dropped.")
    posterior_scale: float = Field(0.1, gt=0, le=1, description="What a frame counts for.")


class ExtractOptions(PosteriorOptions):
    ivector_period: int = Field(10, ge=1, le=10_000, description="Frames from one i-vector to the next.")
    max_count: float = Field(0, ge=0, description="Beyond this scaled count the prior grows too; 0 is never.")
    max_remembered_frames: float = Field(1000, ge=0, description="What a speaker's earlier utterances count for.")


class SpliceOptions(Options):
    left_context: int = Field(4, ge=0, le=MOST_CONTEXT)
    right_context: int = Field(4, ge=0, le=MOST_CONTEXT)


class TrainOptions(PosteriorOptions):
    num_gauss: int = Field(512, ge=1, le=8192, description="Gaussians in the UBM.")
    ivector_dim: int = Field(100, ge=2, le=1000, description="The dimension of the i-vectors.")
    num_iters: int = Field(10, ge=1, description="EM iterations for the total-variability matrix.")
    ubm_iters: int = Field(4, ge=0, description="EM iterations for the UBM, after its start in memory.")
    pca_dim: int = Field(40, ge=1, le=500, description="The dimension that spliced frames are projected to.")
    left_context: int = Field(3, ge=0, le=MOST_CONTEXT, description="Earlier frames spliced to each frame.")
    right_context: int = Field(3, ge=0, le=MOST_CONTEXT, description="Later frames spliced to each frame.")
    online_cmvn_iextractor: bool = Field(False, description="Normalise the statistics too, not only the UBM's input.")
    max_frames: int = Field(5_000_000, ge=1, description="Utterances are drawn until they have this many frames.")
    seed: int = Field(0, ge=0, description="For that draw and the starting values.")
    cmvn: OnlineCmvnOptions = OnlineCmvnOptions()

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.ivector_dim > self.num_gauss * self.pca_dim:
            raise ValueError(f"{self.num_gauss} Gaussians of dimension {self.pca_dim} are too few for the i-vectors")
        return self

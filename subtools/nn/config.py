"""The shapes of the networks. Reading them needs no torch."""

import itertools
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from subtools.options import Options


class TdnnLayerConfig(Options):
    dim: int = Field(gt=0, le=65536)
    kernel: int = Field(1, gt=0, le=64)
    dilation: int = Field(1, gt=0, le=64)
    stride: int = Field(1, gt=0, le=8)
    residual: bool = False

    @property
    def span(self) -> int:
        """The input frames that one output covers, less one."""
        return (self.kernel - 1) * self.dilation


class XvectorConfig(Options):
    """The defaults are the network of Snyder et al. (2018)."""

    name: Literal["xvector"] = "xvector"
    layers: tuple[TdnnLayerConfig, ...] = Field(
        (
            TdnnLayerConfig(dim=512, kernel=5),
            TdnnLayerConfig(dim=512, kernel=3, dilation=2),
            TdnnLayerConfig(dim=512, kernel=3, dilation=3),
            TdnnLayerConfig(dim=512),
            TdnnLayerConfig(dim=1500),
        ),
        min_length=1,
    )
    embedding_dim: int = Field(512, gt=0, le=65536)
    batch_norm_embedding: bool = False  # Before and after the affine layer that makes the embedding.

    @model_validator(mode="after")
    def _check_residuals(self) -> Self:
        for index, layer in enumerate(self.layers):
            if layer.residual and (index == 0 or self.layers[index - 1].dim != layer.dim):
                raise ValueError(f"layers.{index} is residual, so it needs a layer of the same dim before it")
        return self

    @property
    def context(self) -> int:
        """The input frames that one frame of the last layer covers, less one."""
        context, step = 0, 1
        for layer in self.layers:
            context, step = context + layer.span * step, step * layer.stride
        return context


class HeadConfig(Options):
    """The classifier over training speakers. `scale` and `margin` are for am and aam."""

    type: Literal["softmax", "am", "aam"] = "aam"
    hidden: tuple[int, ...] = ()  # Layers between the embedding and the classifier.
    scale: float = Field(30, gt=0)
    margin: float = Field(0.2, ge=0, lt=1.5)
    margin_warmup: float = Field(0, ge=0, le=1)  # The share of training over which the margin rises from 0.


class TdnnfConfig(Options):
    """The factorised TDNN of Povey et al. (2018). It gives an output for every third frame."""

    subsampling: ClassVar[int] = 3

    name: Literal["tdnnf"] = "tdnnf"
    input_frames: int = Field(3, ge=3, le=31)  # That the first layer sees; an odd number.
    dim: int = Field(1024, gt=0, le=65536)
    bottleneck: int = Field(128, gt=0)
    # A factorised layer for each, which looks this many input frames to either side.
    strides: tuple[Annotated[int, Field(ge=0, le=96)], ...] = Field((1, 1, 1, 0, *[3] * 8), max_length=100)
    prefinal: int = Field(256, gt=0)  # The bottleneck before the outputs.
    bypass: float = Field(0.66, ge=0, le=1)
    # (share of training, strength), joined by straight lines.
    dropout: tuple[tuple[float, Annotated[float, Field(ge=0, le=0.5)]], ...] = Field(
        ((0, 0), (0.2, 0), (0.5, 0.5), (1, 0)), min_length=1
    )

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.input_frames % 2 == 0:
            raise ValueError("input_frames must be odd")
        if max(self.bottleneck, self.prefinal) > self.dim:
            raise ValueError("bottleneck and prefinal cannot exceed dim")
        if self.full_rate_layers and self.strides[self.full_rate_layers - 1] != 1:
            raise ValueError(f"the last of the strides that is no multiple of {self.subsampling} must be 1")
        if any(earlier >= later for (earlier, _), (later, _) in itertools.pairwise(self.dropout)):
            raise ValueError("the points of dropout must be in rising order of their first number")
        return self

    @property
    def full_rate_layers(self) -> int:
        """The factorised layers that need every frame of their input."""
        return max((index + 1 for index, stride in enumerate(self.strides) if stride % self.subsampling), default=0)

    @property
    def context(self) -> tuple[int, int]:
        """The input frames that an output needs before and after its own."""
        side = self.input_frames // 2 + sum(self.strides)
        return side, side

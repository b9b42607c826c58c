"""The shapes of the networks. Reading them needs no torch."""

import itertools
import math
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, JsonValue, Tag, field_validator, model_validator

from subtools.options import Options

Size = Annotated[int, Field(gt=0, le=65536)]
Pooling = Literal["statistics", "attentive"]


class TdnnLayerConfig(Options):
    dim: Size
    kernel: int = Field(1, gt=0, le=64)
    dilation: int = Field(1, gt=0, le=64)
    stride: int = Field(1, gt=0, le=8)
    bottleneck: Size | None = None  # Factorises the layer.
    residual: bool = False

    @property
    def span(self) -> int:
        """The input frames that one output covers, less one."""
        return (self.kernel - 1) * self.dilation


def _layer(dim: int, dilation: int = 0, **options: Any) -> TdnnLayerConfig:
    """Over the frames t - dilation, t and t + dilation."""
    return TdnnLayerConfig(dim=dim, kernel=3 if dilation else 1, dilation=dilation or 1, **options)


_FIRST = TdnnLayerConfig(dim=512, kernel=5)
XVECTOR_LAYERS = {
    "standard": (_FIRST, *(_layer(512, dilation) for dilation in (2, 3, 0)), _layer(1500)),
    "extended": (_FIRST, *(_layer(512, dilation) for dilation in (0, 2, 0, 3, 0, 4, 0, 0)), _layer(1500)),
    "factorised": (
        _FIRST,
        _layer(1024, 2, bottleneck=256),
        *(_layer(1024, dilation, bottleneck=256, residual=True) for dilation in (0, 3, 0, 3, 3, 3, 0)),
        _layer(2048),
    ),
}


class ConvolutionConfig(Options):
    """Over time and frequency."""

    channels: Size
    kernel: Literal[1, 3, 5, 7] = 3
    time_stride: int = Field(1, gt=0, le=8)
    frequency_stride: int = Field(1, gt=0, le=8)


class XvectorConfig(Options):
    """The defaults are the network of Snyder et al. (2018)."""

    name: Literal["xvector"] = "xvector"
    convolutions: tuple[ConvolutionConfig, ...] = ()  # Before the layers.
    layers: tuple[TdnnLayerConfig, ...] = Field(XVECTOR_LAYERS["standard"], min_length=1)
    pooling: Pooling = "statistics"
    embedding_dim: Size = 512
    batch_norm_embedding: bool = False  # Before and after the affine layer that makes the embedding.

    @field_validator("layers", mode="before")
    @classmethod
    def _by_name(cls, layers: object) -> object:
        if isinstance(layers, str) and layers not in XVECTOR_LAYERS:
            raise ValueError(f"expected a list, or one of {', '.join(XVECTOR_LAYERS)}")
        return XVECTOR_LAYERS[layers] if isinstance(layers, str) else layers

    @model_validator(mode="after")
    def _check_residuals(self) -> Self:
        for index, layer in enumerate(self.layers):
            if layer.residual and (index == 0 or self.layers[index - 1].dim != layer.dim):
                raise ValueError(f"layers.{index} is residual, so it needs a layer of the same dim before it")
        return self

    @property
    def context(self) -> int:
        """The input frames that one frame of the last layer needs, less one. The convolutions pad."""
        context, step = 0, math.prod(convolution.time_stride for convolution in self.convolutions)
        for layer in self.layers:
            context, step = context + layer.span * step, step * layer.stride
        return context


class EcapaConfig(Options):
    """The defaults are the smaller network of Desplanques et al. (2020)."""

    context: ClassVar[int] = 0  # Its layers pad.
    groups: ClassVar[int] = 8  # Of channels, in a Res2 layer.

    name: Literal["ecapa"] = "ecapa"
    channels: Size = Field(512, multiple_of=groups)
    dilations: tuple[Annotated[int, Field(gt=0, le=64)], ...] = Field((2, 3, 4), min_length=1)  # A block for each.
    bottleneck: Size = 128  # Of the squeeze-excitation.
    pooled_dim: Size = 1536
    pooling: Pooling = "attentive"
    embedding_dim: Size = 192


class ResnetConfig(Options):
    """The defaults are the ResNet34 of Zeinali et al. (2019), with one embedding layer."""

    context: ClassVar[int] = 0

    name: Literal["resnet"] = "resnet"
    channels: Size = 32  # Of the first stage. Each later one doubles them, and halves time and frequency.
    blocks: tuple[Annotated[int, Field(gt=0, le=100)], ...] = Field((3, 4, 6, 3), min_length=1, max_length=8)
    pooling: Pooling = "statistics"
    embedding_dim: Size = 256


class OwnNetworkConfig(Options):
    """The user's own torch module."""

    name: str
    embedding_dim: Size = 256
    context: int = Field(0, ge=0, le=10_000)  # It needs more frames than this.
    options: dict[str, JsonValue] = Field({})

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
            raise ValueError(f"expected xvector, ecapa, resnet, or an import path such as module:Class; found {name}")
        return name


def _kind(network: Any) -> str:
    name = network.get("name", "xvector") if isinstance(network, dict) else getattr(network, "name", "xvector")
    return name if name in ("xvector", "ecapa", "resnet") else "own"


SpeakerNetworkConfig = Annotated[
    Annotated[XvectorConfig, Tag("xvector")]
    | Annotated[EcapaConfig, Tag("ecapa")]
    | Annotated[ResnetConfig, Tag("resnet")]
    | Annotated[OwnNetworkConfig, Tag("own")],
    Discriminator(_kind),
]


class HeadConfig(Options):
    """The classifier over training speakers. `scale` and `margin` are for am and aam."""

    type: Literal["softmax", "am", "aam"] = "aam"
    hidden: tuple[Size, ...] = ()  # Layers between the embedding and the classifier.
    sub_centres: int = Field(1, gt=0, le=64)  # For each speaker. The nearest counts.
    scale: float = Field(30, gt=0)
    margin: float = Field(0.2, ge=0, lt=1.5)
    margin_delay: float = Field(0, ge=0, le=1)  # The share of training after which the margin starts to rise from 0,
    margin_warmup: float = Field(0, ge=0, le=1)  # and the share after which it is full.

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.margin_delay > self.margin_warmup:
            raise ValueError("margin_delay cannot exceed margin_warmup")
        return self

    def margin_at(self, progress: float) -> float:
        if progress >= self.margin_warmup:
            return self.margin
        if progress <= self.margin_delay:
            return 0
        return self.margin * (progress - self.margin_delay) / (self.margin_warmup - self.margin_delay)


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

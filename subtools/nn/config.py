"""The shapes of the networks. Reading them needs no torch."""

from typing import Literal, Self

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

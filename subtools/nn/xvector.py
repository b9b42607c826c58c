"""The x-vector network: TDNN layers, statistics pooling, an affine embedding."""

from torch import Tensor, nn

from subtools.nn.config import XvectorConfig
from subtools.nn.layers import Tdnn
from subtools.nn.pooling import POOLINGS


class Xvector(nn.Module):
    def __init__(self, input_dim: int, config: XvectorConfig) -> None:
        super().__init__()
        dims = [input_dim, *(layer.dim for layer in config.layers)]
        self.layers = nn.ModuleList(Tdnn(dim, layer) for dim, layer in zip(dims, config.layers))
        self.pooling = POOLINGS[config.pooling](dims[-1])
        norm = nn.BatchNorm1d if config.batch_norm_embedding else nn.Identity
        self.statistics_norm = norm(2 * dims[-1])
        self.embedding = nn.Linear(2 * dims[-1], config.embedding_dim)
        self.embedding_norm = norm(config.embedding_dim, affine=False)

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, time, dim) to (batch, embedding dim). Each input must be longer than the config's context."""
        for layer in self.layers:
            assert isinstance(layer, Tdnn)
            frames = layer(frames)
            lengths = None if lengths is None else layer.output_lengths(lengths)
        statistics = self.statistics_norm(self.pooling(frames, lengths))
        return self.embedding_norm(self.embedding(statistics).float())

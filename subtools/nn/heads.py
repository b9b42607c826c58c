"""Classifying embeddings by speaker: softmax, AM-softmax (Wang et al., 2018) or AAM-softmax (Deng et al., 2019).

With sub-centres (Deng et al., 2020) a speaker has several rows, and the nearest counts.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from subtools.nn.config import HeadConfig


class Head(nn.Module):
    def __init__(self, embedding_dim: int, speakers: int, config: HeadConfig) -> None:
        super().__init__()
        self.config = config
        self.hidden = nn.Sequential()
        dims = [embedding_dim, *config.hidden]
        for index, dim in enumerate(dims if config.hidden else []):
            self.hidden.extend([nn.Linear(dims[index - 1], dim)] if index else [])
            self.hidden.extend([nn.ReLU(), nn.BatchNorm1d(dim)])
        self.classifier = nn.Linear(dims[-1], speakers * config.sub_centres, bias=config.type == "softmax")

    def forward(self, embeddings: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy, and how many are classified right. `progress` runs from 0 to 1 in training."""
        with torch.autocast(embeddings.device.type, enabled=False):  # bf16 is too coarse for scaled cosines.
            inputs = self.hidden(embeddings.float())
            if self.config.type == "softmax":
                scores = logits = self._nearest(self.classifier(inputs))
            else:
                scores = self._nearest(functional.normalize(inputs) @ functional.normalize(self.classifier.weight).T)
                targets = self._penalised(scores.gather(1, labels[:, None]), progress)
                logits = self.config.scale * scores.scatter(1, labels[:, None], targets)
            return functional.cross_entropy(logits, labels, reduction="sum"), (scores.argmax(dim=1) == labels).sum()

    def _nearest(self, scores: Tensor) -> Tensor:
        centres = self.config.sub_centres
        return scores if centres == 1 else scores.unflatten(1, (-1, centres)).amax(dim=2)

    def _penalised(self, cosine: Tensor, progress: float) -> Tensor:
        margin = self.config.margin_at(progress)
        if self.config.type == "am":
            return cosine - margin
        turned = cosine * math.cos(margin) - (1 - cosine**2).clamp(min=1e-7).sqrt() * math.sin(margin)
        # Past pi the cosine would rise again, so from there on the penalty is constant.
        return turned.where(cosine > -math.cos(margin), cosine - (1 - math.cos(margin)))

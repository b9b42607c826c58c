"""The speaker task as the trainer sees it, and the model directory that comes of it."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from subtools.data.archives import load
from subtools.inference.model import GRAPH, WEIGHTS
from subtools.nn.export import export_onnx, save_weights
from subtools.nn.heads import Head
from subtools.nn.xvector import Xvector
from subtools.speaker.backend import Backend
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.embed import Embedder
from subtools.speaker.examples import Examples
from subtools.speaker.model import SpeakerModel
from subtools.speaker.sampler import Chunk, Sampler, read_chunks
from subtools.training.trainer import Batch

MEAN_SAMPLE = 500  # Utterances from which a new model gets its mean embedding.


class Classifier(nn.Module):
    def __init__(self, config: SpeakerConfig, speakers: int) -> None:
        super().__init__()
        self.network = Xvector(config.frontend.features.dim, config.network)
        self.head = Head(config.network.embedding_dim, speakers, config.head)

    def forward(self, progress: float, frames: Tensor, labels: Tensor) -> dict[str, Tensor]:
        if torch.is_autocast_enabled(frames.device.type):
            frames = frames.bfloat16()  # Before splicing copies them.
        loss, correct = self.head(self.network(frames), labels, progress)
        return {"loss": loss, "accuracy": correct}


class SpeakerTask:
    def __init__(self, config: SpeakerConfig, examples: Examples) -> None:
        self.config, self.examples = config, examples
        self.labels = {speaker: label for label, speaker in enumerate(examples.speakers)}
        self.sampler = Sampler(examples.train, config.examples.chunk_frames, config.seed)
        self.steps = math.ceil(config.training.epochs * self.sampler.epoch_size / config.training.batch_size)
        torch.manual_seed(config.seed)
        self.classifier = Classifier(config, len(self.labels))
        self.model: nn.Module = self.classifier

    def batch(self, step: int, part: int, parts: int) -> Batch:
        size = self.config.training.batch_size
        return self._read(self.sampler.draw(step * size, size)[part::parts])

    def validation(self) -> Iterator[Batch]:
        """The middle of each held-out utterance."""
        length, size = (
            self.config.examples.chunk_frames,
            self.config.training.batch_size // self.config.training.accumulation,
        )
        chunks = [Chunk(example, max(example.frames - length, 0) // 2) for example in self.examples.valid]
        return (self._read(chunks[first : first + size]) for first in range(0, len(chunks), size))

    def _read(self, chunks: Sequence[Chunk]) -> Batch:
        frames = read_chunks(chunks, self.config.examples.chunk_frames, self.config.frontend.features.dim)
        labels = torch.tensor([self.labels[chunk.example.speaker] for chunk in chunks])
        return Batch(
            [chunk.example.utt for chunk in chunks], {"frames": torch.from_numpy(frames), "labels": labels}, len(chunks)
        )

    def after_update(self, step: int) -> None:
        pass

    def write_model(self, folder: Path) -> None:
        config, frontend, natural = self.config, self.examples.frontend, self.examples.natural
        save_weights(self.classifier.cpu(), folder / WEIGHTS)
        example = torch.zeros(1, 2 * config.network.context + 200, frontend.features.dim)
        export_onnx(self.classifier.network, (example,), ["frames"], ["embedding"], folder / GRAPH)
        model = SpeakerModel.describe(
            folder, frontend.model_dump(), frontend=frontend, network=config.network, speakers=self.examples.speakers
        )
        sample = natural[:: math.ceil(len(natural) / MEAN_SAMPLE)]
        embedded = Embedder(model).embed((example.utt, load(example.location)) for example in sample)
        Backend.fit(np.stack([embedding for _, embedding in embedded])).save(model)

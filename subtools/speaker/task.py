"""The speaker task as the trainer sees it, and the model directory that comes of it."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from subtools.nn.config import OwnNetworkConfig
from subtools.nn.heads import Head
from subtools.nn.networks import check_own_network, speaker_network
from subtools.nn.tdnnf import constrain
from subtools.nn.xvector import Xvector
from subtools.speaker.backend import Backend
from subtools.speaker.config import SpeakerConfig
from subtools.speaker.embed import Embedder
from subtools.speaker.examples import Examples
from subtools.speaker.model import SpeakerModel
from subtools.speaker.sampler import Chunk, ChunkReader, Sampler
from subtools.speaker.start import start_model, start_weights
from subtools.training.batches import Batch

MEAN_SAMPLE = 500  # Utterances from which a new model gets its mean embedding,
MEAN_FRAMES = 3000  # and the most that it takes of each.


class Classifier(nn.Module):
    def __init__(self, config: SpeakerConfig, speakers: int) -> None:
        super().__init__()
        self.network = speaker_network(config.frontend.features.dim, config.network)
        self.head = Head(config.network.embedding_dim, speakers, config.head)

    def forward(self, progress: float, frames: Tensor, labels: Tensor) -> dict[str, Tensor]:
        if torch.is_autocast_enabled(frames.device.type) and isinstance(self.network, Xvector):
            frames = frames.bfloat16()  # Before splicing copies them.
        loss, correct = self.head(self.network(frames), labels, progress)
        return {"loss": loss, "accuracy": correct}


class SpeakerTask:
    def __init__(self, config: SpeakerConfig, examples: Examples) -> None:
        self.config, self.examples, self.reader = config, examples, ChunkReader(config, examples)
        self.sampler = Sampler(examples.training_frames(), config.examples.chunk_frames, config.seed)
        self.steps = math.ceil(config.training.epochs * self.sampler.epoch_size / config.training.batch_size)
        if isinstance(config.network, OwnNetworkConfig):
            check_own_network(config.frontend.features.dim, config.network)
        torch.manual_seed(config.seed)
        self.classifier = Classifier(config, len(examples.speakers))
        self.model: nn.Module = self.classifier
        self._earlier_speakers = sorted(start_model(config).description.heard) if config.start_from else []
        if config.start_from:
            fresh = {name: value.numpy() for name, value in self.model.state_dict().items()}
            weights = start_weights(config, fresh, examples.speakers)
            self.model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})

    def batch(self, step: int, part: int, parts: int) -> Batch:
        size = self.config.training.batch_size
        generators = [np.random.default_rng([self.config.seed, 2, step, place]) for place in range(part, size, parts)]
        return self._read(self.sampler.draw(step * size, size)[part::parts], generators)

    def validation(self) -> Iterator[Batch]:
        """The middle of each held-out utterance."""
        length, training = self.config.examples.chunk_frames, self.config.training
        size, numbers = training.batch_size // training.accumulation, self.examples.natural(held_out=True).tolist()
        chunks = [Chunk(number, max(self.examples[number].frames - length, 0) // 2, length) for number in numbers]
        return (self._read(chunks[first : first + size], [None] * size) for first in range(0, len(chunks), size))

    def _read(self, chunks: Sequence[Chunk], generators: Sequence[np.random.Generator | None]) -> Batch:
        examples = [self.examples[chunk.example] for chunk in chunks]
        frames = np.array(list(map(self.reader, chunks, generators)), np.float32)
        tensors = {"frames": torch.from_numpy(frames), "labels": torch.tensor([example.label for example in examples])}
        return Batch([example.utt for example in examples], tensors, len(chunks))

    def after_update(self, step: int) -> None:
        constrain(self.model, step)

    def write_model(self, folder: Path) -> None:
        config, frontend, natural = self.config, self.examples.frontend, self.examples.natural(held_out=False)
        model = SpeakerModel.write(
            folder,
            dict(self.classifier.cpu().named_children()),
            frontend,
            config.network,
            speakers=self.examples.speakers,
            earlier_speakers=self._earlier_speakers,
        )
        sample = natural[:: math.ceil(len(natural) / MEAN_SAMPLE)].tolist()
        chunks = (Chunk(number, 0, min(self.examples[number].frames, MEAN_FRAMES)) for number in sample)
        embedded = Embedder(model, threads=torch.get_num_threads()).embed(
            (chunk, self.reader(chunk)) for chunk in chunks
        )
        Backend.centring(np.stack([embedding for _, embedding in embedded])).save(model)

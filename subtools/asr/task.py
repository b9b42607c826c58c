"""The recognition task as the trainer sees it, and the model directory that comes of it."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from subtools.asr.config import AsrConfig
from subtools.asr.examples import Example, Examples
from subtools.asr.model import AsrModel
from subtools.asr.sampler import Sampler, pack, read_example
from subtools.asr.start import renormalised, start_weights
from subtools.nn.forward_backward import Graphs, stack, with_distances
from subtools.nn.lfmmi import Lfmmi
from subtools.nn.tdnnf import Tdnnf, constrain
from subtools.training.trainer import Batch

CACHED_NUMERATORS = 4096
NORM_SAMPLE = 200  # Examples that give the input's statistics, when starting from a model.


class Objective(nn.Module):
    def __init__(self, config: AsrConfig, ivector_dim: int, outputs: int, denominator: Graphs) -> None:
        super().__init__()
        self.config, self.lfmmi = config, Lfmmi(denominator, config.loss.leaky_hmm)
        self.network = Tdnnf(config.frontend.features.dim, ivector_dim, outputs, config.network)

    def forward(
        self,
        progress: float,
        feats: Tensor,
        ivectors: Tensor,
        firsts: Tensor,
        lengths: Tensor,
        times: Tensor,
        **numerators: Tensor,
    ) -> dict[str, Tensor]:
        dropout = float(np.interp(progress, *np.transpose(self.config.network.dropout))) if self.training else 0
        outputs = self.network(feats, ivectors, [], dropout)[0][0].float()
        with torch.autocast(feats.device.type, enabled=False):
            mmi, alignments = self.lfmmi(outputs, Graphs(**numerators), firsts, lengths, times)
            is_real = alignments.sum(dim=1)  # 1 within an utterance, and 0 between two.
            squares = outputs.square().sum(dim=1) @ is_real
        return {"loss": mmi + 0.5 * self.config.loss.output_l2 * squares, "lfmmi": mmi}


class AsrTask:
    def __init__(self, config: AsrConfig, examples: Examples) -> None:
        self.config, self.examples, supervision = config, examples, examples.supervision
        frames = [example.frames for example in examples.train]
        self.sampler = Sampler(frames, config.training.batch_size, config.examples.buckets, config.seed)
        self.steps = math.ceil(config.training.epochs * self.sampler.epoch_steps)
        self._numerator = lru_cache(CACHED_NUMERATORS)(lambda text: with_distances(supervision.numerator(text.split())))
        torch.manual_seed(config.seed)
        denominator = stack([with_distances(supervision.denominator())])
        self.outputs = supervision.biphones.num_outputs
        self.objective = Objective(config, examples.frontend.ivector_dim, self.outputs, denominator)
        self.model: nn.Module = self.objective
        if config.start_from:
            self._start_from(config.start_from)

    def _start_from(self, path: Path) -> None:
        network, train = self.objective.network, self.examples.train
        fresh = {name: values.numpy() for name, values in network.state_dict().items()}
        weights = start_weights(path, fresh, self.examples.supervision.biphones)
        sample = train[:: math.ceil(len(train) / NORM_SAMPLE)]
        frames = np.concatenate([read_example(example, self.config, None).feats for example in sample])
        weights = renormalised(weights, network.config, frames, network.input_norm.batch.eps)
        network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})

    def batch(self, step: int, part: int, parts: int) -> Batch:
        drawn = list(enumerate(self.sampler.draw(step)))[part::parts]
        generators = [np.random.default_rng([self.config.seed, 1, step, position]) for position, _ in drawn]
        return self._read([self.examples.train[index] for _, index in drawn], generators)

    def validation(self) -> Iterator[Batch]:
        valid = sorted(self.examples.valid, key=lambda example: example.frames)
        size = self.config.training.batch_size // self.config.training.accumulation
        return (self._read(valid[first : first + size], [None] * size) for first in range(0, len(valid), size))

    def _read(self, examples: Sequence[Example], generators: Sequence[np.random.Generator | None]) -> Batch:
        if not examples:
            return Batch([], {}, 0)
        inputs = [read_example(example, self.config, rng) for example, rng in zip(examples, generators)]
        packed = pack(inputs, self.config.network)
        arrays = packed._asdict() | stack([self._numerator(example.text) for example in examples])._asdict()
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Batch([example.utt for example in examples], tensors, int(packed.lengths.sum()))

    def after_update(self, step: int) -> None:
        constrain(self.objective, step)

    def write_model(self, folder: Path) -> None:
        self.examples.supervision.biphones.write(folder)
        AsrModel.write(folder, self.objective.cpu().network, self.examples.frontend, self.outputs)

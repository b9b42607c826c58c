"""Extracting embeddings."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from subtools.data.archives import ArchiveWriter
from subtools.data.directory import DataDir
from subtools.data.fanout import Result
from subtools.data.rows import Rows
from subtools.data.tables import write_table
from subtools.errors import UserError
from subtools.features.fanout import fan_out_features
from subtools.features.speeds import at_speed
from subtools.inference.devices import Devices, Precision
from subtools.inference.engines import load_engine
from subtools.jobs.dispatch import Jobs
from subtools.options import Options
from subtools.speaker.frontend import TABLES
from subtools.speaker.model import SpeakerModel

FRAMES_AT_ONCE = 100_000  # Gathered before the engine is called, so that a GPU can batch them by length.

Key = TypeVar("Key")
logger = logging.getLogger(__name__)


class Embedder:
    def __init__(
        self, model: SpeakerModel, gpu: int | None = None, precision: Precision = "auto", threads: int = 1
    ) -> None:
        self._engine = load_engine(model, gpu, precision, threads)
        self._shortest = model.description.network.context + 1
        self._longest = max(model.description.longest_piece, 2 * self._shortest)

    def embed(self, inputs: Iterable[tuple[Key, Rows]]) -> Iterator[tuple[Key, np.ndarray]]:
        """From the front end's frames to an embedding, in the same order. Neighbours' keys must differ."""
        pieces = ((key, piece) for key, frames in inputs for piece in self._pieces(frames))
        for key, outputs in itertools.groupby(self._run(pieces), key=lambda pair: pair[0]):
            yield key, np.mean([output for _, output in outputs], axis=0)

    def _pieces(self, frames: Rows) -> Iterator[np.ndarray]:
        if not len(frames):
            frames = np.zeros((1, frames[:].shape[1]), np.float32)
        if len(frames) < self._shortest:
            frames = frames[:][np.arange(self._shortest) % len(frames)]  # Repeated, as in training.
        count = math.ceil(len(frames) / self._longest)
        for start, stop in itertools.pairwise(len(frames) * piece // count for piece in range(count + 1)):
            yield np.require(frames[start:stop], np.float32, ["C", "W"])

    def _run(self, pieces: Iterable[tuple[Key, np.ndarray]]) -> Iterator[tuple[Key, np.ndarray]]:
        keys, waiting, count = [], [], 0
        for key, piece in pieces:
            keys.append(key)
            waiting.append(piece)
            if (count := count + len(piece)) >= FRAMES_AT_ONCE:
                yield from zip(keys, self._engine(waiting))
                keys, waiting, count = [], [], 0
        if waiting:
            yield from zip(keys, self._engine(waiting))


class EmbedSettings(Options):
    model_id: str
    model: Path
    precision: Precision
    devices: Devices
    speeds: tuple[float, ...]


def embed(
    model: SpeakerModel,
    path: Path,
    out: Path,
    jobs: Jobs,
    devices: Devices,
    precision: Precision,
    speeds: Sequence[float] = (1.0,),
) -> None:
    data = DataDir.read(path, TABLES)
    settings = EmbedSettings(
        model_id=model.description.id,
        model=model.path.absolute(),
        precision=precision,
        devices=devices,
        speeds=tuple(sorted(set(speeds))),
    )
    keys = [at_speed(utt, speed) for utt in data.utterances for speed in settings.speeds]
    if len(set(keys)) < len(keys):
        raise UserError(f"{path}: already holds copies at other speeds; set backend.speeds=[1]")
    features = model.description.frontend.features
    output = fan_out_features(features, _embed_job, data, settings, out / "xvector", out / "log/embed", jobs)
    places = {key: f"{output.folder}/{at}" for copies in output.column("copies").values() for key, at in copies.items()}
    write_table(out / "xvector.scp", places)
    logger.info(f"{out / 'xvector.scp'}: {len(places)} embeddings")


def _embed_job(data: DataDir, out: Path, settings: EmbedSettings) -> dict[str, Result]:
    model = SpeakerModel.read(settings.model, settings.model_id)
    embedder = Embedder(model, settings.devices.gpu_for(int(out.name)), settings.precision, settings.devices.threads)
    inputs = model.description.frontend.inputs(data, settings.speeds)
    keyed = (((utt, at_speed(utt, speed), notes), frames) for utt, speed, frames, notes in inputs)
    results: dict[str, Result] = {}
    with ArchiveWriter(out) as archive:
        for (utt, key, notes), embedding in embedder.embed(keyed):
            results.setdefault(utt, {"copies": {}, "notes": notes})["copies"][key] = archive.write(key, embedding)
    return results

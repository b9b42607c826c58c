"""A data directory through the chain of streams: to the network's outputs, or on to words."""

import logging
from functools import partial
from pathlib import Path
from typing import Self

from subtools.asr.chunks import ChunkOptions, NetworkStream
from subtools.asr.model import AsrModel
from subtools.data.archives import ArchiveWriter
from subtools.data.directory import DataDir
from subtools.data.fanout import Output, Result, Work
from subtools.data.tables import write_table
from subtools.features.fanout import fan_out_features
from subtools.features.reader import TABLES
from subtools.inference.devices import Devices, Precision
from subtools.inference.engines import Engine, load_engine
from subtools.jobs.dispatch import Jobs
from subtools.options import Options

logger = logging.getLogger(__name__)


class Network(Options):
    """A model, and how to run it."""

    model_id: str
    model: Path
    devices: Devices
    precision: Precision
    chunks: ChunkOptions

    @classmethod
    def of(cls, model: Path, devices: Devices, precision: Precision, chunks: ChunkOptions) -> Self:
        identity = AsrModel.read(model).description.id
        return cls(model_id=identity, model=model.absolute(), devices=devices, precision=precision, chunks=chunks)

    def load(self, job: int) -> tuple[AsrModel, Engine]:
        model = AsrModel.read(self.model, self.model_id)
        return model, load_engine(model, self.devices.gpu_for(job), self.precision, self.devices.threads)


class DecodeSettings(Network):
    graph: Path
    graph_stamps: dict[str, tuple[int, int]]  # So that a new graph in the same place is not taken for the old one.
    search: dict[str, float | None]  # Overrides for the options stored with the graph.


def compute(network: Network, path: Path, out: Path, jobs: Jobs) -> None:
    output = _run(_compute_job, path, network, out, "output", jobs)
    write_table(out / "output.scp", output.script("output"))
    logger.info(f"{out / 'output.scp'}: the outputs for {len(output.results)} utterances")


def decode(network: Network, path: Path, out: Path, jobs: Jobs, graph: Path, search: dict[str, float | None]) -> None:
    from subtools.asr.search import SearchOptions, graph_folder

    SearchOptions().updated(**search)  # Refuses a bad one before any job starts.
    files = sorted(graph_folder(graph).glob("*"))
    stamps = {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()}
    settings = DecodeSettings(**dict(network), graph=graph.absolute(), graph_stamps=stamps, search=search)
    output = _run(_decode_job, path, settings, out, "decode", jobs)
    write_table(out / "text", output.column("text"))
    logger.info(f"{out / 'text'}: {len(output.results)} utterances")


def _run(work: Work, path: Path, settings: Network, out: Path, name: str, jobs: Jobs) -> Output:
    data, features = DataDir.read(path, TABLES), AsrModel.read(settings.model).description.frontend.features
    return fan_out_features(features, work, data, settings, out / name, out / "log" / name, jobs, "speaker")


def _compute_job(data: DataDir, out: Path, settings: Network) -> dict[str, Result]:
    (model, engine), results = settings.load(int(out.name)), {}
    with ArchiveWriter(out) as archive:
        for utt, pieces, notes in model.frontend.inputs(data):
            outputs = NetworkStream(model, engine, settings.chunks).through(pieces)
            results[utt] = {"output": archive.write_pieces(utt, outputs), "notes": notes}
    return results


def _decode_job(data: DataDir, out: Path, settings: DecodeSettings) -> dict[str, Result]:
    from subtools.asr.recognition import Recognition
    from subtools.asr.search import Graph

    model, engine = settings.load(int(out.name))
    graph = Graph.read(settings.graph, settings.model, model.description.outputs, **settings.search)
    utterances = model.frontend.through(data, partial(Recognition, model, engine, graph, settings.chunks))
    return {
        utt: {"text": " ".join(segment.text for ended in pieces for segment in ended), "notes": notes}
        for utt, pieces, notes in utterances
    }

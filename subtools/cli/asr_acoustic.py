"""The `subtools asr` commands that involve the network."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from subtools.cli.common import Cmd, Config, Data, ModelDir, Nj, Overrides, Threads, command_group
from subtools.cli.devices import GpuId, Nproc, PrecisionFlag
from subtools.inference.devices import for_inference
from subtools.jobs.dispatch import LOCAL, Jobs

app = command_group()
FramesPerChunk = Annotated[
    int | None, Option(min=1, max=1_000_000, help="Input frames; by default 600, or 50 with --ivector-per-chunk.")
]
IvectorPerChunk = Annotated[
    bool, Option("--ivector-per-chunk", help="Give each chunk one i-vector and compute its context anew, as in Kaldi.")
]
GraphDir = Annotated[Path | None, Option(help="A graph's folder; by default MODEL/graph.")]
Stored = Annotated[float | None, Option(help="By default the one stored with the graph.")]
MaxActive = Annotated[int | None, Option(help="Likewise.")]
Pause = Annotated[float | None, Option(help="Seconds of silence that end a segment; likewise.")]


@app.command()
def supervision(config: Config, data: Data, overrides: Overrides = None, nj: Nj = 1, cmd: Cmd = LOCAL) -> None:
    """Make all that training needs: perturbed copies, i-vectors, graphs. `train` does this itself if it has to."""
    from subtools.asr.config import AsrConfig
    from subtools.asr.examples import prepare

    prepare(AsrConfig.read(config, overrides or []), data, Jobs(nj, cmd))


@app.command()
def compute(
    model: ModelDir,
    data: Data,
    out: Path,
    nj: Nj = 1,
    cmd: Cmd = LOCAL,
    frames_per_chunk: FramesPerChunk = None,
    ivector_per_chunk: IvectorPerChunk = False,
    gpu_id: GpuId = "",
    nproc: Nproc = None,
    precision: PrecisionFlag = "auto",
    threads: Threads = None,
) -> None:
    """Write the network's outputs: OUT/output.scp. DATA needs only wav.scp."""
    from subtools.asr import decode
    from subtools.asr.chunks import ChunkOptions

    jobs, devices = for_inference(Jobs(nj, cmd), gpu_id, nproc, threads)
    chunks = ChunkOptions(frames_per_chunk=frames_per_chunk, ivector_per_chunk=ivector_per_chunk)
    decode.compute(decode.Network.of(model, devices, precision, chunks), data, out, jobs)


@app.command()
def decode(
    model: ModelDir,
    data: Data,
    out: Path,
    nj: Nj = 1,
    cmd: Cmd = LOCAL,
    graph: GraphDir = None,
    beam: Stored = None,
    max_active: MaxActive = None,
    lm_weight: Stored = None,
    insertion_penalty: Stored = None,
    pause: Pause = None,
    frames_per_chunk: FramesPerChunk = None,
    ivector_per_chunk: IvectorPerChunk = False,
    gpu_id: GpuId = "",
    nproc: Nproc = None,
    precision: PrecisionFlag = "auto",
    threads: Threads = None,
) -> None:
    """Recognise each utterance: OUT/text. DATA needs only wav.scp."""
    from subtools.asr import decode
    from subtools.asr.chunks import ChunkOptions
    from subtools.data.sources import noting_source

    if any((out / name).exists() for name in ("wav.scp", "feats.scp", "utt2spk")):
        raise BadParameter(f"{out} is a data directory, and the hypotheses would replace its transcripts")
    if (out / "text").exists() and not any(out.glob("decode.*/record.json")):
        raise BadParameter(f"{out / 'text'} is not from this command, and the hypotheses would replace it")
    jobs, devices = for_inference(Jobs(nj, cmd), gpu_id, nproc, threads)
    chunks = ChunkOptions(frames_per_chunk=frames_per_chunk, ivector_per_chunk=ivector_per_chunk)
    search = {"beam": beam, "max_active": max_active, "lm_weight": lm_weight, "insertion_penalty": insertion_penalty}
    network = decode.Network.of(model, devices, precision, chunks)
    with noting_source(data, out):
        decode.decode(network, data, out, jobs, graph or model / "graph", search | {"pause": pause})

"""`subtools speaker`."""

import logging
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from subtools.cli.common import Cmd, Config, Data, ModelDir, Nj, Overrides, Threads, command_group
from subtools.cli.devices import GpuId, Nproc, PrecisionFlag
from subtools.data.directory import DataDir
from subtools.data.trials import read_trials
from subtools.errors import UserError, located
from subtools.files import read_json, write_json
from subtools.inference.devices import for_inference
from subtools.jobs.dispatch import LOCAL, Jobs
from subtools.speaker import embed as embedding
from subtools.speaker import metrics
from subtools.speaker import scores as scoring
from subtools.speaker.backend import Backend
from subtools.speaker.model import SpeakerModel

app = command_group()
logger = logging.getLogger(__name__)
Embeddings = Annotated[Path, Argument(help="A folder that `embed` wrote.")]
TrialList = Annotated[Path, Argument(help="Lines of `a b target|nontarget` or `1|0 a b`.")]


@app.command()
def prepare(config: Config, data: Data, overrides: Overrides = None, nj: Nj = 1, cmd: Cmd = LOCAL) -> None:
    """Make the training examples, and list them in DATA/lists. `train` does this itself if it has to."""
    from subtools.speaker import examples
    from subtools.speaker.config import SpeakerConfig

    examples.prepare(SpeakerConfig.read(config, overrides or []), data, Jobs(nj, cmd))


@app.command()
def embed(
    model: ModelDir,
    data: Data,
    out: Path,
    nj: Nj = 1,
    cmd: Cmd = LOCAL,
    gpu_id: GpuId = "",
    nproc: Nproc = None,
    precision: PrecisionFlag = "fp32",
    threads: Threads = None,
) -> None:
    """Extract an embedding for each utterance: OUT/xvector.scp. DATA needs only wav.scp."""
    jobs, devices = for_inference(Jobs(nj, cmd), gpu_id, nproc, threads)
    embedding.embed(SpeakerModel.read(model), data, out, jobs, devices, precision)


@app.command()
def backend(model: ModelDir, data: Data, embeddings: Embeddings) -> None:
    """Fit the back end, which is the mean embedding, to DATA and store it in MODEL."""
    loaded, utterances = SpeakerModel.read(model), DataDir.read(data).utterances
    Backend.fit(embedding.read_embeddings(loaded, embeddings, utterances)).save(loaded)
    logger.info(f"{model}: back end fitted to {len(utterances)} embeddings")


@app.command()
def score(model: ModelDir, trials: TrialList, enroll: Embeddings, test: Embeddings, scores: Path) -> None:
    """Write `a b score` for each trial: the cosine, after subtracting the model's mean embedding."""
    if scores.exists() and (scores.samefile(trials) or scores.name == "xvector.scp"):
        raise UserError(f"{scores}: the scores would replace an input")
    scoring.score(SpeakerModel.read(model), read_trials(trials), enroll, test, scores)


@app.command("eval")
def evaluate(
    trials: TrialList,
    scores: Path,
    p_target: Annotated[float, Option(help="The prior of a target trial, for minDCF.")] = 0.01,
    c_miss: Annotated[float, Option(help="The cost of a miss.")] = 1,
    c_fa: Annotated[float, Option(help="The cost of a false alarm.")] = 1,
    results: Annotated[Path | None, Option(help="A JSON file to enter the figures in,")] = None,
    name: Annotated[str, Option(help="under this name.")] = "test",
) -> None:
    """Print the equal error rate and the minimum detection cost."""
    if not (0 < p_target < 1 and 0 < c_miss < math.inf and 0 < c_fa < math.inf):
        raise BadParameter("--p-target must lie between 0 and 1, and costs above 0")
    listed = read_trials(trials)
    if listed.is_target is None:
        raise UserError(f"{trials}: the trials do not say which are targets")
    values = scoring.read_scores(scores, listed)
    with located(trials):
        rates = metrics.error_rates(values, listed.is_target)
    eer, min_dcf = 100 * metrics.equal_error_rate(*rates), metrics.min_dcf(*rates, p_target, c_miss, c_fa)
    if results:
        earlier = read_json(results) if results.exists() else {}
        write_json(results, earlier | {name: {"eer": round(eer, 3), "min_dcf": round(min_dcf, 4)}})
    counts = f"{len(values)} trials ({listed.is_target.sum()} targets)"
    print(f"EER {eer:.2f}%, minDCF({p_target:g}) {min_dcf:.3f}, on {counts}")

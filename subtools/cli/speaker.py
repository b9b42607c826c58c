"""`subtools speaker`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from subtools.cli.common import Cmd, Config, Data, ModelDir, Nj, Overrides, Threads, command_group
from subtools.cli.devices import GpuId, Nproc, PrecisionFlag
from subtools.data.sources import noting_source
from subtools.data.trials import read_trials
from subtools.errors import UserError, located
from subtools.files import enter_json, write_text
from subtools.inference.devices import for_inference
from subtools.jobs.dispatch import LOCAL, Jobs
from subtools.report.trials import ScoreDetails
from subtools.speaker import embed as embedding
from subtools.speaker import metrics
from subtools.speaker.backend import Backend, BackendOptions
from subtools.speaker.model import SpeakerModel
from subtools.speaker.scores import check_replaceable, read_scores, score_trials, write_scores

app = command_group()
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
    precision: PrecisionFlag = "auto",
    threads: Threads = None,
    config: Annotated[Path | None, Option(help="Embed at this config's backend.speeds, to fit the back end.")] = None,
    overrides: Overrides = None,
) -> None:
    """Extract an embedding for each utterance: OUT/xvector.scp. DATA needs only wav.scp."""
    jobs, devices = for_inference(Jobs(nj, cmd), gpu_id, nproc, threads)
    speeds = _configured(config, overrides).speeds or (1.0,)
    with noting_source(data, out):
        embedding.embed(SpeakerModel.read(model), data, out, jobs, devices, precision, speeds)


@app.command()
def backend(
    model: ModelDir,
    data: Data,
    embeddings: Embeddings,
    scoring: Annotated[str | None, Option(metavar="plda|cosine", help="By default plda.")] = None,
    lda_dim: Annotated[int | None, Option(help="At most this many dimensions; by default 0, for no LDA.")] = None,
    cohort: Annotated[str | None, Option(metavar="none|utterances|speakers", help="Normalise scores by these,")] = None,
    cohort_top: Annotated[int | None, Option(help="using each side's highest scores; by default 300.")] = None,
    held_out: Annotated[
        tuple[Path, Path] | None,
        Option(metavar="DATA EMBEDDINGS", help="Calibrate on DATA/trials, whose speakers the model has not heard."),
    ] = None,
    config: Annotated[Path | None, Option(help="Take the settings from this config's `backend`.")] = None,
    overrides: Overrides = None,
) -> None:
    """Fit the back end to DATA's speakers, and store it in MODEL."""
    from subtools.speaker.fitting import fit

    flags = {"scoring": scoring, "lda_dim": lda_dim, "cohort": cohort, "cohort_top": cohort_top}
    given = {name: value for name, value in flags.items() if value is not None}
    options = BackendOptions.parse(dict(_configured(config, overrides)) | given, "command line", flags=True)
    fit(SpeakerModel.read(model), data, embeddings, options, held_out)


def _configured(config: Path | None, overrides: list[str] | None) -> BackendOptions:
    if config:
        from subtools.speaker.config import SpeakerConfig

        read = SpeakerConfig.read(config, overrides or [])
        return read.backend.model_copy(update={"speeds": read.backend.speeds or read.examples.speeds})
    if overrides:
        raise BadParameter("--set needs --config")
    return BackendOptions()


@app.command()
def score(
    model: ModelDir,
    trials: TrialList,
    enroll: Embeddings,
    test: Embeddings,
    scores: Path,
    spk2utt: Annotated[Path | None, Option(help="The utterances that enrol each id of the first column.")] = None,
) -> None:
    """Write `a b score` for each trial, with the back end that MODEL stores."""
    check_replaceable(scores)
    loaded = SpeakerModel.read(model)
    stored, listed = Backend.load(loaded), read_trials(trials)
    write_scores(scores, listed, score_trials(loaded, stored, listed, enroll, test, spk2utt))


@app.command()
def verify(
    model: ModelDir,
    audio: Annotated[
        list[Path], Argument(metavar="ENROLL... TEST", help="Audio files. All but the last are one person's.")
    ],
    p_target: Annotated[float, Option(help="How likely the same speaker is, before listening.")] = 0.5,
    threshold: Annotated[float | None, Option(help="Accept scores above this, in place of --p-target.")] = None,
    min_speech: Annotated[float, Option(help="Refuse a file with fewer seconds of speech.")] = 1.0,
) -> None:
    """Print the calibrated score, a log-likelihood ratio, and whether it is the same speaker."""
    from subtools.speaker.verify import Verifier

    if len(audio) < 2:
        raise BadParameter("expected at least two audio files")
    verifier = Verifier(SpeakerModel.read(model))
    verdict = verifier.verify(audio[:-1], audio[-1], p_target=p_target, threshold=threshold, min_speech=min_speech)
    print(f"{verdict.score:.2f} {'same speaker' if verdict else 'different speakers'}")


@app.command("eval")
def evaluate(
    trials: TrialList,
    scores: Path,
    p_target: Annotated[float, Option(help="The prior of a target trial, for minDCF.")] = 0.01,
    c_miss: Annotated[float, Option(help="The cost of a miss.")] = 1,
    c_fa: Annotated[float, Option(help="The cost of a false alarm.")] = 1,
    calibrated: Annotated[bool, Option("--calibrated", help="Also judge the scores as log-likelihood ratios.")] = False,
    results: Annotated[Path | None, Option(help="A JSON file to enter the figures in,")] = None,
    name: Annotated[str, Option(help="under this name.")] = "test",
    details: Annotated[bool, Option("--details", help="Write SCORES.details.json, for `subtools report`.")] = False,
) -> None:
    """Print the equal error rate and the minimum detection cost."""
    if not (0 < p_target < 1 and 0 < c_miss < math.inf and 0 < c_fa < math.inf):
        raise BadParameter("--p-target must lie between 0 and 1, and costs above 0")
    listed = read_trials(trials)
    if listed.is_target is None:
        raise UserError(f"{trials}: the trials do not say which are targets")
    values = read_scores(scores, listed)
    with located(trials):
        rates = metrics.error_rates(values, listed.is_target)
    eer, min_dcf = 100 * metrics.equal_error_rate(*rates), metrics.min_dcf(*rates, p_target, c_miss, c_fa)
    figures = {"eer": round(eer, 3), "min_dcf": round(min_dcf, 4)}
    line = f"EER {eer:.2f}%, minDCF({p_target:g}) {min_dcf:.3f}"
    if calibrated:
        act_dcf = metrics.actual_dcf(values, listed.is_target, p_target, c_miss, c_fa)
        cllr = metrics.cllr(values, listed.is_target)
        figures |= {"act_dcf": round(act_dcf, 4), "cllr": round(cllr, 4)}
        line += f", actDCF {act_dcf:.3f}, Cllr {cllr:.3f}"
    if details:
        write_text(Path(f"{scores}.details.json"), ScoreDetails.of(listed, values).model_dump_json())
    if results:
        enter_json(results, name, figures)
    print(f"{line}, on {len(values)} trials ({listed.is_target.sum()} targets)" + (f" of {name}" if results else ""))

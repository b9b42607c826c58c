"""Training an extractor: the CMVN statistics, the PCA, the UBM and the total-variability model, in turn."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from subtools.data.archives import Location, as_features, load
from subtools.data.directory import DataDir
from subtools.data.fanout import Work, fan_out
from subtools.data.objects import encode_object
from subtools.data.stamps import inputs_digest
from subtools.errors import UserError, located
from subtools.features.stored import origin
from subtools.files import digest, locked, read_json, remove, write_json
from subtools.ivector import passes, train_ubm, train_variability
from subtools.ivector.extractor import FILES, Extractor
from subtools.ivector.options import TrainOptions
from subtools.ivector.train_variability import Moments, Sums
from subtools.ivector.ubm import Ubm
from subtools.ivector.variability import Variability
from subtools.jobs.dispatch import Jobs

RECORD = "training.json"
PCA_FRAMES = 200_000
START_FRAMES, UBM_FRAMES = 300, 2000  # For each Gaussian: in the UBM's start in memory, and in its passes.
LEAST_FRAMES = 10  # For each Gaussian.

logger = logging.getLogger(__name__)


def train_extractor(data: DataDir, folder: Path, options: TrainOptions, jobs: Jobs) -> None:
    """Train on feats.scp, unless `folder` holds that very extractor. Any other moves to FOLDER/backup.N at the end."""
    data.require("feats.scp")
    data = data.only("feats.scp", "utt2spk")
    inputs = digest(options.model_dump(mode="json"), inputs_digest(data))
    with locked(folder / ".lock"):
        with suppress(UserError, OSError):
            record = read_json(folder / RECORD)
            if (record.get("inputs"), record.get("id")) == (inputs, Extractor.read(folder).id):
                logger.info(f"{folder}: the i-vector extractor is up to date")
                return
        with _scratch(folder.absolute() / ".training") as scratch:
            extractor, objectives = _train(data, options, jobs, scratch, folder / "log")
            extractor.write(new := scratch / "new")
            record = {"inputs": inputs, "id": Extractor.read(new).id, "objectives": objectives}
            write_json(new / RECORD, record | {"options": options.model_dump(mode="json")})
            _install(new, folder)
    logger.info(f"{folder}: an extractor of {options.ivector_dim} dimensions and {options.num_gauss} Gaussians")


@dataclass(frozen=True)
class Sample:
    """The utterances that training sees, and how to pass over them."""

    data: DataDir
    frames: int
    settings: passes.Pass
    jobs: Jobs
    logs: Path

    def gather(self, work: Work, name: str, enough: int | None = None) -> tuple[Sums, list[str]]:
        """Run a pass over about `enough` of the frames. Returns the total of its sums, and the entries that it kept."""
        settings = self.settings.model_copy(update={"stride": max(self.frames // enough, 1) if enough else 1})
        output = fan_out(work, self.data, settings, settings.folder / name, self.logs / name, self.jobs, "speaker")
        total: Sums = {}
        for path in sorted(output.folder.glob("*.npz")):
            with np.load(path) as sums:
                total = {key: value + total[key] if total else value for key, value in sums.items()}
            path.unlink()
        return total, [f"{output.folder}/{entry}" for entries in output.column("pieces").values() for entry in entries]

    def share(self, name: str, content: bytes) -> None:
        """Give the jobs of later passes a file."""
        (self.settings.folder / name).write_bytes(content)


def _train(
    data: DataDir, options: TrainOptions, jobs: Jobs, scratch: Path, logs: Path
) -> tuple[Extractor, list[float]]:
    rng = np.random.default_rng(options.seed)
    sample = _draw(data, options, jobs, scratch, logs, rng)
    global_stats = sample.gather(passes.cmvn_pass, "cmvn")[0]["stats"]
    with located(data.path):
        options.cmvn.check(global_stats)
    sample.share("global_cmvn.stats", encode_object(global_stats))

    scatter = sample.gather(passes.pca_pass, "pca", PCA_FRAMES)[0]["scatter"]
    with located(data.path):
        projection = train_ubm.estimate_pca(scatter, options.pca_dim)
    sample.share("final.mat", encode_object(projection.matrix))

    ubm = _train_ubm(sample, options, rng)
    variability, objectives = _train_variability(sample, options, rng)
    extractor = Extractor(
        global_stats, options.cmvn, options.left_context, options.right_context, projection, ubm, variability,
        options.online_cmvn_iextractor, sample.settings.features,
    )  # fmt: skip
    return extractor, objectives


def _draw(
    data: DataDir, options: TrainOptions, jobs: Jobs, scratch: Path, logs: Path, rng: np.random.Generator
) -> Sample:
    chosen, frames = [], 0
    for index in rng.permutation(len(data.utterances)):
        chosen.append(utt := data.utterances[index])
        with located(f"{data.path / 'feats.scp'}: {utt}"):
            location = Location.parse(data["feats.scp"][utt])
            if len(chosen) == 1:
                dim, made = as_features(location.load()).shape[1], origin(location)
            frames += location.shape()[0]
        if frames >= options.max_frames:
            break
    if frames < (needed := LEAST_FRAMES * options.num_gauss):
        raise UserError(f"{data.path}: {options.num_gauss} Gaussians need {needed} frames, but the sample has {frames}")
    if (spliced := dim * (options.left_context + 1 + options.right_context)) < options.pca_dim:
        raise UserError(f"{data.path}: pca_dim is {options.pca_dim}, but spliced frames have only {spliced} dimensions")
    logger.info(f"{data.path}: training on {len(chosen)} of {len(data.utterances)} utterances, {frames} frames")
    settings = passes.Pass(options=options, folder=scratch, feature_dim=dim, features=made.options if made else None)
    return Sample(data.subset(chosen), frames, settings, jobs, logs)


def _train_ubm(sample: Sample, options: TrainOptions, rng: np.random.Generator) -> Ubm:
    size = options.num_gauss
    _, entries = sample.gather(passes.sample_pass, "sample", START_FRAMES * size)
    ubm = train_ubm.initial_ubm(np.concatenate([load(entry) for entry in entries]), size, rng)
    for iteration in range(1, options.ubm_iters + 1):
        sample.share("final.dubm", ubm.encode())
        sums, _ = sample.gather(passes.ubm_pass, f"ubm.{iteration}", UBM_FRAMES * size)
        logger.info(f"UBM, iteration {iteration}: {sums['log_likelihood'] / sums['sums'][:, 0].sum():.4f} a frame")
        ubm = train_ubm.estimate_ubm(sums["sums"], size, rng)
    sample.share("final.dubm", ubm.encode())
    return ubm


def _train_variability(
    sample: Sample, options: TrainOptions, rng: np.random.Generator
) -> tuple[Variability, list[float]]:
    sums, entries = sample.gather(passes.moments_pass, "moments")
    moments, objectives = Moments(**sums), []
    model = train_variability.initial_model(moments, options.ivector_dim, rng)
    pieces = {f"{index:09}": entry for index, entry in enumerate(entries)}
    sample = replace(sample, data=DataDir(sample.data.path, {"feats.scp": pieces}))
    for iteration in range(1, options.num_iters + 1):
        sample.share("final.ie", model.encode())
        sums, _ = sample.gather(passes.expectation_pass, f"ivectors.{iteration}")
        objectives.append(train_variability.objective(model, moments, sums))
        logger.info(f"i-vectors, iteration {iteration}: objective {objectives[-1]:.4f} a frame")
        model = train_variability.maximise(model, moments, sums)
    return model, objectives


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    remove(path)  # What a killed run left.
    path.mkdir()
    try:
        yield path
    finally:
        remove(path)


def _install(new: Path, folder: Path) -> None:
    """final.ie leaves first and arrives last, so the folder never reads as a mixture of two extractors."""
    names = (*FILES, RECORD)
    if old := [name for name in names if (folder / name).exists() or (folder / name).is_symlink()]:
        backup = next(path for number in itertools.count(1) if not (path := folder / f"backup.{number}").exists())
        backup.mkdir()
        for name in old:
            if (folder / name).is_symlink():  # Kaldi's final.ie is a link to its last iteration.
                (backup / name).symlink_to((folder / name).resolve())
                (folder / name).unlink()
            else:
                (folder / name).rename(backup / name)
        logger.info(f"{folder}: the extractor that was here is now in {backup}")
    for name in reversed(names):
        if (new / name).exists():
            (new / name).rename(folder / name)

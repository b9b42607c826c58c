"""The step that writes ivector_online.scp for a data directory."""

import hashlib
import logging
from pathlib import Path

import numpy as np

from subtools.data.archives import ArchiveWriter, Location, as_features, load
from subtools.data.directory import DataDir
from subtools.data.fanout import Result, fan_out
from subtools.data.tables import write_table
from subtools.errors import UserError, located
from subtools.features.options import FeatureOptions, misfit
from subtools.features.stored import origin
from subtools.files import read_text, write_text
from subtools.ivector.extractor import Extractor
from subtools.ivector.online import OnlineIvectors
from subtools.ivector.options import ExtractOptions
from subtools.jobs.dispatch import Jobs
from subtools.options import Options

HARMLESS = ("dither", "channel", "min_duration", "vtln_warp")  # Features may differ in these and fit one extractor.

logger = logging.getLogger(__name__)
_loaded: dict[str, Extractor] = {}  # By id. Jobs on this machine inherit it.


class Settings(Options):
    extractor: Path
    extractor_id: str
    options: ExtractOptions
    compressed: bool


def pseudo_speakers(data: DataDir, most: int) -> DataDir:
    """Cut each speaker into runs of at most `most` utterances, so that a network also meets speakers that are new."""
    utt2spk = {
        utt: f"{speaker}-{index // most + 1:0{len(str(len(utts)))}}"
        for speaker, utts in data.spk2utt.items()
        for index, utt in enumerate(utts)
    }
    kept = {name: table for name, table in data.tables.items() if data.keyed_by(name) != "speaker"}
    return DataDir(data.path, kept | {"utt2spk": utt2spk})


def extract_ivectors(
    data: DataDir,
    extractor: Path,
    out: Path,
    options: ExtractOptions,
    jobs: Jobs,
    utts_per_spk_max: int,
    compress: bool,
    use_vad: bool,
) -> None:
    """Write OUT/ivector_online.scp for the utterances of feats.scp. With `utts_per_spk_max` 0, speakers stay whole."""
    scripts = ["feats.scp", "vad.scp"] if use_vad else ["feats.scp"]
    for name in scripts:
        data.require(name)
    data = data.only(*scripts, "utt2spk")
    if utts_per_spk_max:
        data = pseudo_speakers(data, utts_per_spk_max)
    model = Extractor.read(extractor)
    settings = Settings(extractor=extractor.absolute(), extractor_id=model.id, options=options, compressed=compress)
    _loaded.clear()
    _loaded[model.id] = model

    def warm_up() -> None:
        with located(extractor):
            OnlineIvectors(model, options).accept(np.zeros((model.right_context + 1, model.feature_dim), np.float32))

    stem, log = out / "ivector_online", out / "log/extract_ivectors"
    scp = fan_out(_job, data, settings, stem, log, jobs, keep="speaker", warm_up=warm_up).script("ivectors")
    write_text(out / "ivector_period", f"{options.ivector_period}\n")
    write_text(out / "final.ie.id", _kaldi_id(extractor))
    write_table(out / "ivector_online.scp", scp)
    logger.info(f"{out}: {model.dim}-dimensional i-vectors for {len(scp)} utterances of {len(data.spk2utt)} speakers")


def _kaldi_id(extractor: Path) -> str:
    """By this Kaldi's scripts tell whether i-vectors belong to a network."""
    if (extractor / "final.ie.id").exists():
        return read_text(extractor / "final.ie.id")
    with (extractor / "final.ie").open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() + "\n"


def _job(data: DataDir, out: Path, settings: Settings) -> dict[str, Result]:
    extractor = _loaded.get(settings.extractor_id) or Extractor.read(settings.extractor)
    if extractor.id != settings.extractor_id:
        raise UserError(f"{settings.extractor}: it changed while the jobs were starting; run the command again")
    results = {}
    with ArchiveWriter(out, settings.compressed) as archive:
        for utts in data.spk2utt.values():
            history = None
            for utt in utts:
                frames = load_features(data, utt, extractor.feature_dim, extractor.features)
                stream, weights = OnlineIvectors(extractor, settings.options, history), _weights(data, utt, len(frames))
                with located(f"{data.path / 'feats.scp'}: {utt}"), np.errstate(all="ignore"):
                    rows = np.concatenate([stream.accept(frames, weights), stream.finish()])
                results[utt], history = {"ivectors": archive.write(utt, rows)}, stream.history
    return results


def load_features(data: DataDir, utt: str, dim: int, wanted: FeatureOptions | None) -> np.ndarray:
    """An utterance's frames, unless their dimension, or their record if they have one, does not fit the extractor."""
    with located(f"{data.path / 'feats.scp'}: {utt}"):
        location = Location.parse(data["feats.scp"][utt])
        frames = as_features(location.load())
        if frames.shape[1] != dim:
            raise UserError(f"the features have dimension {frames.shape[1]}, but the i-vector extractor takes {dim}")
        made = origin(location) if wanted else None
        if made and (cause := misfit(made.options, wanted, "the i-vector extractor", HARMLESS)):
            raise UserError(cause)
    return frames


def _weights(data: DataDir, utt: str, count: int) -> np.ndarray | None:
    if "vad.scp" not in data:
        return None
    with located(f"{data.path / 'vad.scp'}: {utt}"):
        if utt not in data["vad.scp"]:
            raise UserError("no such line; run steps/compute_vad_decision.sh")
        weights = load(data["vad.scp"][utt])
        if weights.shape != (count,) or weights.min() < 0:
            raise UserError(f"expected a weight of 0 or more for each of {count} frames, found shape {weights.shape}")
    return weights

"""From Kaldi's files to a model directory."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from subtools.asr import frontend as asr_frontend
from subtools.asr.biphones import KALDI_FILE, outputs_id
from subtools.asr.fsts import Fst, write_const
from subtools.asr.model import AsrModel
from subtools.asr.search import FST, WORDS, Graph, Record, read_symbols
from subtools.errors import UserError, located
from subtools.features.cmvn import SlidingCmvn
from subtools.features.options import FeatureOptions
from subtools.features.vad import EnergyVad
from subtools.files import digest, read_text, staged, write_json
from subtools.ivector.extractor import Extractor
from subtools.nnet3.beside import check_subsampling, read_cmvn
from subtools.nnet3.nnet import POOLING, SUPPORTED, Nnet
from subtools.nnet3.tdnnf import Weights, convert_tdnnf
from subtools.nnet3.transitions import Transitions
from subtools.nnet3.xvector import convert_xvector
from subtools.speaker.backend import Backend
from subtools.speaker.frontend import FrontEnd
from subtools.speaker.model import SpeakerModel

if TYPE_CHECKING:
    from torch import nn

XVECTOR_CMN = SlidingCmvn(cmn_window=300, center=True)  # As in Kaldi's extract_xvectors.sh.

logger = logging.getLogger(__name__)


def import_kaldi(
    source: Path,
    out: Path,
    features: FeatureOptions | None,
    extractor: Path | None,
    graph: Path | None,
    vad: EnergyVad | None,
) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out}: it exists already; remove it, or choose another name")
    nnet = Nnet.read(source)
    if nnet.inputs.keys() - {"ivector"} != {"input"}:
        raise UserError(f"{source}: its inputs are {', '.join(nnet.inputs)}; {SUPPORTED}")
    if not features or ("ivector" in nnet.inputs and not extractor):
        missing = {
            "--mfcc-config or --fbank-config, the conf that it was trained with": not features,
            "--ivector-extractor, the folder with final.ie": "ivector" in nnet.inputs and not extractor,
            "for decoding, --graph, the folder with HCLG.fst": nnet.transitions and not graph,
        }
        raise UserError(f"{source}: it needs " + "; ".join(flag for flag, is_missing in missing.items() if is_missing))
    if (dim := nnet.inputs["input"]) != features.dim:
        hint = "; pitch features are not supported" * (dim - features.dim in (3, 4))
        raise UserError(f"{source}: it takes features of dimension {dim}, but the conf gives {features.dim}{hint}")
    with staged(out.resolve()) as folder:
        folder.mkdir()
        if any(component.kind == POOLING for component in nnet.components.values()) and nnet.transitions is None:
            if extractor or graph:
                raise UserError(f"{source}: an x-vector network takes no --ivector-extractor or --graph")
            summary = _speaker_model(nnet, source, folder, FrontEnd(features=features, cmvn=XVECTOR_CMN, vad=vad))
        elif vad:
            raise UserError(f"{source}: not an x-vector network, so it takes no --vad-config")
        else:
            summary = _asr_model(nnet, source, folder, _asr_front_end(nnet, source, features, extractor), graph)
    logger.info(f"{out}: {summary}")


def _speaker_model(nnet: Nnet, source: Path, folder: Path, frontend: FrontEnd) -> str:
    if (extraction := source.with_name("extract.config")).exists():
        nnet.edit(extraction)
    with located(source):
        config, weights, longest = convert_xvector(nnet)

    from subtools.nn.networks import speaker_network

    network = _loaded(speaker_network(frontend.features.dim, config), weights, source)
    model = SpeakerModel.write(folder, {"network": network}, frontend, config, speakers=(), longest_piece=longest)
    Backend(np.zeros(config.embedding_dim, np.float32)).save(model)
    return f"x-vectors of dimension {config.embedding_dim}, {'with' if frontend.vad else 'without'} VAD"


def _asr_front_end(nnet: Nnet, source: Path, features: FeatureOptions, folder: Path | None) -> asr_frontend.FrontEnd:
    extractor, wanted = Extractor.read(folder) if folder else None, nnet.inputs.get("ivector")
    if extractor and wanted != extractor.dim:
        takes = "no i-vectors" if wanted is None else f"i-vectors of dimension {wanted}"
        raise UserError(f"{source}: it takes {takes}, but {folder} makes them of dimension {extractor.dim}")
    check_subsampling(source.parent)
    cmvn, stats = read_cmvn(source.parent, features.dim)
    if not cmvn and not (path := source.with_name("cmvn_opts")).exists():
        if nnet.transitions and extractor and extractor.normalised_stats:
            raise UserError(
                f"{path}: no such file, but {folder} is for a model with online CMVN. Put cmvn_opts, online_cmvn and "
                "global_cmvn.stats beside the network, or if it takes no CMVN, a cmvn_opts with --norm-means=false"
            )
        logger.warning(f"{path}: no such file, so the network gets features without CMVN, as it would in Kaldi")
    ivectors = asr_frontend.IvectorConfig() if extractor else None
    config = asr_frontend.FrontEndConfig(features=features, cmvn=cmvn, ivectors=ivectors)
    with located(folder):
        return asr_frontend.FrontEnd(config, stats, extractor)


def _asr_model(nnet: Nnet, source: Path, folder: Path, frontend: asr_frontend.FrontEnd, graph: Path | None) -> str:
    with located(source):
        config, weights = convert_tdnnf(nnet, *_moments(frontend))
    outputs = len(weights["output.3.bias"])
    if nnet.transitions:
        _name_outputs(nnet.transitions, source, graph, folder, outputs)
    if graph:
        _convert_graph(nnet, source, graph, folder / "graph", outputs)

    from subtools.nn.tdnnf import Tdnnf

    network = Tdnnf(frontend.config.features.dim, frontend.ivector_dim, outputs, config)
    AsrModel.write(folder, _loaded(network, weights, source), frontend, outputs)
    return (
        f"a TDNN-F with {len(config.strides)} layers of {config.dim} and {outputs} outputs; "
        f"{frontend.config.cmvn.type if frontend.config.cmvn else 'no'} CMVN, "
        + ("with a graph" if graph else "without a graph; to decode, remove it and import with --graph")
    )


def _moments(frontend: asr_frontend.FrontEnd) -> tuple[np.ndarray, np.ndarray]:
    """Roughly the mean and the deviation of the frames that the network sees."""
    cmvn, dim = frontend.config.cmvn, frontend.config.features.dim
    stats = frontend.extractor.global_stats if frontend.stats is None and frontend.extractor else frontend.stats
    if stats is None or (cmvn and cmvn.norm_vars):
        return np.zeros(dim), np.ones(dim)
    mean, square = stats[:, :-1] / stats[0, -1]
    return np.zeros(dim) if cmvn and cmvn.norm_means else mean, np.sqrt((square - mean**2).clip(0.01))


def _name_outputs(transitions: Transitions, source: Path, graph: Path | None, folder: Path, outputs: int) -> None:
    """For checking graphs and, with a phones.txt beside the network or the graph, for fine-tuning."""
    if (highest := max((max(pair) for pairs in transitions.phones.values() for pair in pairs), default=0)) >= outputs:
        raise UserError(f"{source}: the transition model has {highest + 1} outputs, but the network {outputs}")
    places = [source.parent, *([graph.parent if graph.is_file() else graph] if graph else [])]
    names = next((read_symbols(path) for place in places for path in place.glob("phones.txt")), {})
    phones = {names[phone]: sorted(pairs) for phone, pairs in transitions.phones.items() if phone in names}
    write_json(folder / KALDI_FILE, {"id": digest(transitions.outputs.tolist()), "phones": phones})


def _convert_graph(nnet: Nnet, source: Path, graph: Path, folder: Path, outputs: int) -> None:
    """Kaldi's input labels are transition-ids. Ours are the network's outputs, from 1."""
    if nnet.transitions is None:
        raise UserError(f"{source}: --graph needs the transition model, which final.mdl has and this file has not")
    fst = Fst.read(path := graph if graph.is_file() else graph / FST)
    if (label := fst.arcs["input"].view("<u4").max(initial=0)) >= len(nnet.transitions.outputs):
        raise UserError(f"{path}: made for another model; it has the transition-id {label}, which {source} has not")
    arcs = fst.arcs.copy()
    arcs["input"] = nnet.transitions.outputs[arcs["input"]] + 1
    folder.mkdir()
    shutil.copyfile(path.with_name(WORDS), folder / WORDS)
    write_const(replace(fst, arcs=arcs).native(), folder / FST)
    listed = path.parent / "phones/optional_silence.int"  # Without it, prepare_lang.sh's first phone.
    phones = [int(phone) for phone in read_text(listed).split() if phone.isdecimal()] if listed.exists() else [1]
    silence = {output + 1 for phone in phones for pair in nnet.transitions.phones.get(phone, ()) for output in pair}
    Record(outputs=outputs_id(folder.parent), silence=tuple(sorted(silence))).write(folder)
    try:
        Graph.read(folder, None, outputs)
    except UserError as error:
        raise UserError(str(error).replace(str(folder), str(path.parent))) from None


def _loaded(network: "nn.Module", weights: Weights, source: Path) -> "nn.Module":
    import torch

    tensors = {name: torch.tensor(value, dtype=torch.float32) for name, value in weights.items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise UserError(f"{source}: damaged; its values are too large for single precision")
    network.load_state_dict(tensors)
    return network

"""`subtools model import-kaldi`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option


def import_kaldi(
    network: Annotated[Path, Argument(help="A chain model's final.mdl or an x-vector final.raw, or its folder.")],
    model: Annotated[Path, Argument(help="The model directory to make.")],
    mfcc_config: Annotated[Path | None, Option(help="The feature conf that the network was trained with.")] = None,
    fbank_config: Annotated[Path | None, Option(help="Instead, for a network that takes filter banks.")] = None,
    ivector_extractor: Annotated[Path | None, Option(help="The folder with final.ie.")] = None,
    graph: Annotated[Path | None, Option(help="The folder with HCLG.fst and words.txt.")] = None,
    vad_config: Annotated[Path | None, Option(help="For x-vectors. Without it, every frame is used.")] = None,
) -> None:
    """Make a model directory of Kaldi's TDNN-F or x-vector network."""
    from subtools.features.options import FbankOptions, MfccOptions
    from subtools.features.vad import EnergyVad
    from subtools.nnet3.model import import_kaldi

    if mfcc_config and fbank_config:
        raise BadParameter("give either --mfcc-config or --fbank-config")
    if network.is_dir():
        network /= (
            "final.raw" if (network / "final.raw").exists() and not (network / "final.mdl").exists() else "final.mdl"
        )
    kind, conf = (MfccOptions, mfcc_config) if mfcc_config else (FbankOptions, fbank_config)
    features = kind.from_conf(conf) if conf else None
    vad = EnergyVad.from_conf(vad_config) if vad_config else None
    import_kaldi(network, model, features, ivector_extractor, graph, vad)

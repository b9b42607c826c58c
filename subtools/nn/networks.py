"""From a speaker network's config to its torch module and its ONNX graph.

A network takes (batch, time, dim) frames, and their lengths if some are padded, to (batch, embedding dim).
"""

import pkgutil
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from subtools.errors import UserError, located
from subtools.nn.config import EcapaConfig, OwnNetworkConfig, ResnetConfig, SpeakerNetworkConfig, XvectorConfig
from subtools.nn.ecapa import Ecapa
from subtools.nn.export import export_onnx
from subtools.nn.resnet import Resnet
from subtools.nn.xvector import Xvector


def speaker_network(input_dim: int, config: SpeakerNetworkConfig) -> nn.Module:
    match config:
        case XvectorConfig():
            return Xvector(input_dim, config)
        case EcapaConfig():
            return Ecapa(input_dim, config)
        case ResnetConfig():
            return Resnet(input_dim, config)
    with located(f"network {config.name}"):
        try:
            module = pkgutil.resolve_name(config.name)
        except (ImportError, AttributeError) as error:
            raise UserError(f"{error}; install it, or put its folder on PYTHONPATH in path.sh") from None
        if not (isinstance(module, type) and issubclass(module, nn.Module)):
            raise UserError("not a subclass of torch.nn.Module")
        try:
            return module(input_dim, config.embedding_dim, **config.options)
        except TypeError as error:
            raise UserError(f"expected a class that takes (input_dim, embedding_dim, **options): {error}") from None


def export_network(network: nn.Module, input_dim: int, config: SpeakerNetworkConfig, path: Path) -> None:
    export_onnx(network, (torch.zeros(1, 2 * config.context + 200, input_dim),), ["frames"], ["embedding"], path)


@torch.no_grad()
def check_own_network(input_dim: int, config: OwnNetworkConfig) -> None:
    """Before any training, refuse a module whose embeddings would differ from one engine or batch to another."""
    import onnxruntime

    network, generator = speaker_network(input_dim, config).eval(), torch.Generator().manual_seed(0)
    inputs = [torch.randn(config.context + extra, input_dim, generator=generator) for extra in (1, 38, 313)]
    with located(f"network {config.name}"), tempfile.TemporaryDirectory() as folder:
        attempt = f"running it on {config.context + 1} frames and more (see network.context)"
        try:
            alone = torch.cat([network(frames[None]) for frames in inputs])
            attempt = "running it on a padded batch, as forward(frames, lengths),"
            padded = network(pad_sequence(inputs, batch_first=True), torch.tensor([len(frames) for frames in inputs]))
            attempt = "making and running its ONNX graph"
            export_network(network, input_dim, config, graph := Path(folder, "network.onnx"))
            session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
            exported = [session.run(None, {"frames": frames[None].numpy()})[0] for frames in inputs]
        except Exception as error:  # The user's code can raise anything.
            raise UserError(f"{attempt} failed: {type(error).__name__}: {error}") from None
        if alone.shape != (expected := (len(inputs), config.embedding_dim)):
            raise UserError(f"it gives shape {tuple(alone.shape)}, but (batch, embedding_dim) is {expected}")
        if not alone.isfinite().all():
            raise UserError(f"an embedding of {config.context + 1} frames or more is not finite; see network.context")
        for fault, embeddings in {
            "padding changes its embeddings; leave out the frames past `lengths`": padded,
            "its ONNX graph fits one length only; do not turn sizes into Python numbers": torch.cat(
                [torch.from_numpy(embedding) for embedding in exported]
            ),
        }.items():
            if not (embeddings - alone).norm() <= 1e-3 * alone.norm():
                raise UserError(fault)

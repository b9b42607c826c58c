"""`subtools speaker embed` from audio, for each architecture, against SpeechBrain and plain onnxruntime."""

import itertools
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from contest import Contest, Difference, Peer, Size
from embedding_peers import PEER_WEIGHTS
from harness import ROOT, difference, make_data
from inputs import Inputs
from speechbrain_networks import NETWORKS, load_weights

from subtools.data.directory import DataDir
from subtools.features.options import FbankOptions
from subtools.nn.config import EcapaConfig, ResnetConfig, SpeakerNetworkConfig, XvectorConfig
from subtools.nn.networks import speaker_network
from subtools.speaker.frontend import TABLES, FrontEnd
from subtools.speaker.model import SpeakerModel

FRONT_END = FrontEnd(features=FbankOptions(num_mel_bins=80))
# With the hours that the slowest peer finishes in about two minutes.
ARCHITECTURES = {"x-vector": (XvectorConfig(), 5), "ECAPA-TDNN": (EcapaConfig(), 1), "ResNet34": (ResnetConfig(), 1)}
PEERS = {
    "speechbrain": ("SpeechBrain", 3),
    "speechbrain-bf16": ("SpeechBrain, bf16", None),
    "onnxruntime": ("onnxruntime, fp32", 2),
}
# Keeps freed memory, and a compiled kernel for every length of utterance.
TORCH_SETTINGS = (
    "MALLOC_TRIM_THRESHOLD_=2000000000 MALLOC_MMAP_MAX_=0 ONEDNN_PRIMITIVE_CACHE_CAPACITY=8192 LRU_CACHE_CAPACITY=8192"
)
# Of the worst utterance. Half of its frames would move an x-vector by only 0.15. int8 moves a random ResNet by 0.1,
# five times as far as a trained one.
LIMITS = {"xvector": 0.05, "ecapa": 0.1, "resnet": 0.2}


def contests(inputs: Inputs) -> Iterator[Contest]:
    speech = _speech(inputs)
    for label, (config, hours) in ARCHITECTURES.items():
        model = _model(config, speech)
        for size in inputs.sizes(hours):
            data = inputs.data(size)
            peers = [_peer(name, model, data) for name in PEERS]
            yield Contest(
                f"Embedding, {label}", size, f"subtools speaker embed {model} {data} out", peers, "rm -rf out"
            )
    for size in inputs.sizes(3):
        if size.hours:  # For the memory, which must not grow with the length.
            line = f"subtools speaker embed xvector {_joined(inputs, size)} out"
            yield Contest("Embedding, x-vector, all in one file", size, line, reset="rm -rf out")


def _peer(name: str, model: Path, data: Path) -> Peer:
    (label, target), script = PEERS[name], shlex.quote(str(ROOT / "benchmarks/embedding_peers.py"))
    line = f"{TORCH_SETTINGS * (name != 'onnxruntime')} python {script} {name} {model} {data} {name}.ark"
    return Peer(label, line, target, partial(_compared, name, LIMITS[model.name]))


def _compared(name: str, limit: float) -> Difference:
    return Difference(difference("scp:out/xvector.scp", f"ark:{name}.ark"), limit, "relative RMS")


def _speech(inputs: Inputs) -> torch.Tensor:
    """A batch of chunks from many training speakers."""
    make_data(Path("sample"), Inputs(inputs.corpora, "train", (), 1).files("speechocean762")[::50], hours=0.04)
    utterances = (one.frames[:] for one in FRONT_END.inputs(DataDir.read(Path("sample"), TABLES)))
    return torch.tensor(np.array([*itertools.islice((one[:200] for one in utterances if len(one) >= 200), 24)]))


@torch.no_grad()
def _model(config: SpeakerNetworkConfig, speech: torch.Tensor) -> Path:
    """With random weights, but the batch norms of real speech, as training would leave them."""
    torch.manual_seed(0)
    network = speaker_network(FRONT_END.features.dim, config)
    for name, module in network.named_modules():
        if name.endswith(".second.norm"):  # Or a random ResNet would turn noise of 1% in its input into 7%.
            module.weight.fill_(0.2)
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.momentum = 1
    network.train()(speech)
    (path := Path(config.name)).mkdir()
    SpeakerModel.write(path, {"network": network}, FRONT_END, config, speakers=())
    load_weights(peer := NETWORKS[config.name](FRONT_END.features.dim), path)
    torch.save(peer.state_dict(), path / PEER_WEIGHTS)
    return path


def _joined(inputs: Inputs, size: Size) -> Path:
    (path := Path(f"joined_{size.hours:g}h")).mkdir()
    with soundfile.SoundFile(path / "all.wav", "w", 16000, 1) as joined:
        for line in (inputs.data(size) / "wav.scp").read_text().splitlines():
            joined.write(soundfile.read(line.split(None, 1)[1], dtype="int16")[0])
    (path / "wav.scp").write_text(f"all {path}/all.wav\n")
    return path

"""Embeds a data directory with a peer: `embedding_peers.py PEER MODEL DATA OUT.ark`.

The frames come from our front end, which is faster than SpeechBrain's, so that the results can be compared and the
ratio shows the network alone. SpeechBrain gets batches of equally long utterances, since padding changes its results.
"""

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import kaldiio
import numpy as np

from subtools.data.directory import DataDir
from subtools.speaker.frontend import TABLES
from subtools.speaker.model import SpeakerModel

Network = Callable[[np.ndarray], np.ndarray]  # From (batch, time, dim) to (batch, dim).
AT_ONCE = 2000  # Utterances among which batches are made.
PEER_WEIGHTS = "speechbrain.pt"  # In the model directory.


def with_onnxruntime(model: SpeakerModel) -> Network:
    """The graph as torch exported it, with all of onnxruntime's own optimisations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.path / "network.onnx", options, ["CPUExecutionProvider"])
    return lambda batch: np.concatenate([session.run(None, {"frames": frames[None]})[0] for frames in batch])


def with_speechbrain(model: SpeakerModel, bf16: bool) -> Network:
    import torch
    from speechbrain_networks import NETWORKS

    torch.set_num_threads(1)
    network = NETWORKS[model.description.network.name](model.description.frontend.features.dim).eval()
    network.load_state_dict(torch.load(model.path / PEER_WEIGHTS))
    network.to(memory_format=torch.channels_last)
    torch.autocast("cpu", enabled=bf16).__enter__()  # For the whole run, so that each weight is converted once.

    @torch.no_grad()
    def embed(frames: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(frames)).flatten(1).float().numpy()

    return embed


def main(peer: str, folder: str, data: str, out: str) -> None:
    model = SpeakerModel.read(Path(folder))
    network = with_onnxruntime(model) if peer == "onnxruntime" else with_speechbrain(model, peer.endswith("bf16"))
    inputs = model.description.frontend.inputs(DataDir.read(Path(data), TABLES))
    with kaldiio.WriteHelper(f"ark:{out}") as write:
        while frames := {one.utt: one.frames[:] for one in itertools.islice(inputs, AT_ONCE)}:
            by_length, embeddings = defaultdict(list), {}
            for utt, matrix in frames.items():
                by_length[len(matrix)].append(utt)
            for utts in by_length.values():
                embeddings.update(zip(utts, network(np.array([frames[utt] for utt in utts]))))
            for utt in frames:
                write(utt, embeddings[utt])


if __name__ == "__main__":
    main(*sys.argv[1:])

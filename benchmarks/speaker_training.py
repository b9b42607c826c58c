"""`subtools train` against SpeechBrain: the same network, stored features, batches of 2 s chunks, loss and optimiser.

In fp32 SpeechBrain runs as shipped. With bf16 it also gets our allocator settings and channels-last filters.

The hours are those of the chunks. Both sides end with a checkpoint. Ours then also exports its model and embeds up to
500 utterances for their mean, which in so short a run is a large share; so each contest has rows for the steps alone.
"""

import json
import shlex
import statistics
from collections.abc import Iterator
from pathlib import Path

import kaldiio
import numpy as np
import torch
from contest import Contest, Difference, Laps, Peer, Size
from embedding import TORCH_SETTINGS
from harness import ROOT, shell
from inputs import Inputs
from speechbrain_networks import NETWORKS, load_weights

from subtools.speaker.model import SpeakerModel
from subtools.training.hardware import has_bf16

FRAMES, DIM, CHUNKS_AN_HOUR = 200, 80, 1800
# The network, its name here, the batch, and the hours that SpeechBrain in fp32 gets through in about two minutes.
KINDS = [("xvector", "x-vector", 64, 3), ("ecapa", "ECAPA-TDNN 512", 64, 1), ("resnet", "ResNet34", 32, 0.25)]
PEERS = [("SpeechBrain", "fp32", 3), ("SpeechBrain, bf16", "bf16", 1.5)]
LIMIT = 0.08  # For a ResNet34, bf16 alone costs up to 4%, and SpeechBrain's variance over 25 - 1 frames 2%.


def contests(inputs: Inputs) -> Iterator[Contest]:
    for network, name, batch, largest in KINDS:
        for size in inputs.sizes(largest):
            steps = max(round(size.hours * CHUNKS_AN_HOUR / batch), 2 if size.hours else 1)
            data = inputs.data(size._replace(hours=max(size.hours, 0.05)))  # At least two speakers.
            label = f"{steps} x {batch} chunks"
            yield _contest(f"Training {name}", network, size._replace(label=label), data, steps, batch)


def _contest(work: str, network: str, size: Size, data: Path, steps: int, batch: int) -> Contest:
    Path("fbank.conf").write_text(f"--num-mel-bins={DIM}\n")
    shell(f"steps/make_fbank.sh --nj 1 --fbank-config fbank.conf {data}")
    feats = [matrix for _, matrix in kaldiio.load_scp_sequential(f"{data}/feats.scp")]
    epoch = sum(max(round(len(matrix) / FRAMES), 1) for matrix in feats)
    config = {
        "task": "speaker",
        "frontend": {"features": {"type": "fbank", "conf": "fbank.conf"}, "cmvn": None, "vad": None},
        "examples": {"chunk_frames": FRAMES, "valid_share": 0},
        "network": {"name": network},
        "training": {"batch_size": batch, "epochs": (steps - 0.5) * batch / epoch},
        "optimizer": {"max_grad_norm": 5},  # As SpeechBrain does by default.
        "monitor": {"log_every": 1},
    }
    Path("train.yaml").write_text(json.dumps(config))
    shell(f"subtools speaker prepare train.yaml {data}")

    def seconds_after_the_first_step() -> list[float]:
        paces = [json.loads(line)["per_second"] for line in Path("exp/metrics.jsonl").read_text().splitlines()]
        ends = [json.loads(Path(precision, "ends.json").read_text()) for _, precision, _ in PEERS]
        assert {len(one) for one in (paces, *ends)} == {steps}
        return [(steps - 1) * batch / statistics.harmonic_mean(paces[1:]), *(one[-1] - one[0] for one in ends)]

    program = f"python {shlex.quote(f'{ROOT}/benchmarks/speechbrain_training.py')} {network} {data}"
    flags = f"--steps={steps} --batch={batch} --frames={FRAMES} --dim={DIM}"
    chunks = torch.from_numpy(np.concatenate(feats)[: 8 * FRAMES]).view(-1, FRAMES, DIM)
    peers = []
    for name, precision, target in PEERS:
        line = f"{TORCH_SETTINGS * (precision == 'bf16')} {program} {precision} --precision={precision} {flags}"
        peers.append(Peer(name, line, target, lambda: _apart(network, chunks)))
    return Contest(
        work,
        size,
        f"CUDA_VISIBLE_DEVICES= subtools train train.yaml {data} exp",
        peers,
        reset="rm -rf exp fp32 bf16",
        seconds=None,  # No training is of one file.
        laps=Laps("steps after the first", seconds_after_the_first_step) if size.hours else None,
    )


@torch.no_grad()
def _apart(network: str, chunks: torch.Tensor) -> Difference:
    """One forward pass with our weights: ours as it trains, theirs in fp32. tests/nn/test_fused.py has gradients."""
    model, theirs = SpeakerModel.read(Path("exp/model")), NETWORKS[network](DIM)
    torch.set_num_threads(1)  # As in the contest, since it decides which kernels run.
    ours, weights = model.untrained_network(), model.weights([])
    ours.load_state_dict({name: torch.tensor(weights[f"network.{name}"]) for name in ours.state_dict()})
    load_weights(theirs, model.path)
    expected = theirs(chunks)[:, 0]
    with torch.autocast("cpu", enabled=has_bf16(chunks.device)):
        found = ours(chunks)
    return Difference(float((found - expected).norm() / expected.norm()), LIMIT, "relative RMS of embeddings")

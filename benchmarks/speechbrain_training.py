"""SpeechBrain's side of speaker_training.py: `Brain.fit` on random chunks of stored features, then a checkpoint."""

import argparse
import json
import random
import time
from functools import partial
from pathlib import Path

import kaldiio
import numpy as np
import speechbrain
import torch
from speechbrain.lobes.models.ECAPA_TDNN import Classifier
from speechbrain.nnet.losses import AdditiveAngularMargin, LogSoftmaxWrapper
from speechbrain.utils.checkpoints import Checkpointer
from speechbrain_networks import EMBEDDING_DIMS, NETWORKS


class Chunks(torch.utils.data.Dataset):
    def __init__(self, data: Path, count: int, frames: int) -> None:
        self.count, self.frames, self.feats = count, frames, kaldiio.load_scp(str(data / "feats.scp"))
        self.rows = [line.split() for line in (data / "utt2spk").read_text().splitlines()]
        self.labels = {speaker: label for label, speaker in enumerate(sorted({speaker for _, speaker in self.rows}))}

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, _: int) -> tuple[np.ndarray, int]:
        utt, speaker = random.choice(self.rows)
        feats = self.feats[utt]
        start = random.randint(0, max(len(feats) - self.frames, 0))
        return feats.take(range(start, start + self.frames), axis=0, mode="wrap"), self.labels[speaker]


class Speakers(speechbrain.Brain):
    def compute_forward(self, batch, stage):
        return self.modules.classifier(self.modules.network(batch[0]))

    def compute_objectives(self, predictions, batch, stage):
        return self.hparams.loss(predictions, batch[1][:, None])

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.hparams.ends.append(time.monotonic())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("network", choices=NETWORKS)
parser.add_argument("data", type=Path)
parser.add_argument("out", type=Path, help="for the checkpoint, and ends.json: the time at which each step ended")
parser.add_argument("--precision", default="fp32")
for name in ("steps", "batch", "frames", "dim"):
    parser.add_argument(f"--{name}", type=int, required=True)
options = parser.parse_args()

chunks = Chunks(options.data, options.steps * options.batch, options.frames)
modules = {
    "network": NETWORKS[options.network](options.dim),
    "classifier": Classifier(EMBEDDING_DIMS[options.network], out_neurons=len(chunks.labels)),
}
if options.precision == "bf16":
    modules["network"].to(memory_format=torch.channels_last)
brain = Speakers(
    modules,
    partial(torch.optim.AdamW, fused=True),
    {"loss": LogSoftmaxWrapper(AdditiveAngularMargin(margin=0.2, scale=30)), "ends": []},
    {"device": "cpu", "precision": options.precision, "noprogressbar": True},
    Checkpointer(options.out, modules),
)
brain.fit(range(1), chunks, train_loader_kwargs={"batch_size": options.batch})
brain.checkpointer.save_checkpoint()
(options.out / "ends.json").write_text(json.dumps(brain.hparams.ends))

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import refused, relative_rms, subtools
from kaldi_networks import xvector
from safetensors.numpy import load_file

from subtools.asr.model import AsrModel
from subtools.cli.tasks import prepare_training, read_config
from subtools.inference.torch_engine import TorchEngine
from subtools.jobs.dispatch import Jobs
from subtools.speaker.model import SpeakerModel

CONFIG = """
task: asr
start_from: {model}
examples: {{speeds: [1], buckets: 1}}
supervision: {{phone_lm_order: 2}}
network: {{dropout: [[0, 0]]}}
training: {{epochs: 1, batch_size: 8}}
optimizer: {{name: adamw, learning_rate: 0.0001}}
"""


def outputs(run, dims):
    frames = (np.random.default_rng(0).normal(0, 3, (99, dim)).astype(np.float32) for dim in dims)
    with torch.no_grad():
        return run(*(torch.from_numpy(rows)[None] for rows in frames), [])[0].numpy()


def network_of(model):
    return TorchEngine(AsrModel.read(Path(model)), torch.device("cpu"), False)._network


def network_at_the_start(*overrides):
    config = read_config(Path("tune.yaml"), list(overrides))
    return prepare_training(config, Path("train"), Jobs()).make_task().objective.network.eval()


def test_kaldis_recogniser_learns_our_outputs_from_a_few_utterances(imported, an4_data):
    shutil.copytree(an4_data / "dev", "train")
    Path("tune.yaml").write_text(CONFIG.format(model=imported))
    subtools("asr", "lang", "data/lang", "--lexicon", an4_data / "local/lexicon.txt")
    ours, kaldis = network_at_the_start(), network_of(imported)
    ours.output = kaldis.output = torch.nn.Identity()  # Only that layer is new.
    assert relative_rms(outputs(ours, (40, 30)), outputs(kaldis, (40, 30))) < 1e-4

    subtools("train", "tune.yaml", "train", "exp")
    subtools("asr", "graph", "exp/model", "data/lang", an4_data / "local/lm.arpa")
    subtools("asr", "decode", "exp/model", an4_data / "test", "decoded")
    assert float(subtools("asr", "wer", an4_data / "test", "decoded").split()[1]) < 25
    assert AsrModel.read(Path("exp/model")).frontend.id == AsrModel.read(imported).frontend.id
    for model, other in ((imported, "exp/model"), ("exp/model", imported)):
        assert "with other outputs" in refused("asr", "decode", "--graph", f"{other}/graph", model, "train", "mixed")

    again = network_at_the_start("start_from=exp/model")  # One of ours keeps its output layer too.
    assert relative_rms(outputs(again, (40, 30)), outputs(network_of("exp/model"), (40, 30))) < 1e-4


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network.dim=512", "network.dim: 256 -> 512"),
        ("frontend.cmvn.norm_vars=true", "frontend.cmvn.norm_vars: False -> True"),
        ("start_from=nowhere", "start_from: nowhere: not a model directory"),
    ],
)
def test_a_config_that_contradicts_the_model_is_refused(imported, setting, message):
    Path("tune.yaml").write_text(CONFIG.format(model=imported))
    assert message in refused("config", "tune.yaml", "--set", setting)


def test_a_graph_for_kaldis_outputs_is_left_to_kaldi(imported):
    assert "import it with --graph" in refused("asr", "graph", imported, "lang", "lm.arpa")


def test_kaldis_xvectors_train_on_new_speakers(network, data):
    subtools(*network(xvector(13, 16, 24)))
    before = SpeakerModel.read(Path("model")).description
    config = {"task": "speaker", "start_from": "model", "network": before.network.model_dump()}
    config |= {"frontend": {"features": {"type": "mfcc", "conf": "mfcc.conf"}}, "examples": {"chunk_frames": 50}}
    Path("tune.yaml").write_text(json.dumps(config | {"training": {"epochs": 1, "batch_size": 4}}))
    subtools("train", "tune.yaml", data, "exp")
    old, new = (load_file(f"{path}/weights.safetensors") for path in ("model", "exp/model"))
    assert 0 < relative_rms(new["network.embedding.weight"], old["network.embedding.weight"]) < 0.1

import re
from pathlib import Path

import pytest
from helpers import ROOT

from subtools.cli.tasks import read_config
from subtools.errors import UserError
from subtools.speaker.config import SpeakerConfig

DEMO = ROOT / "egs/demo/conf/xvector.yaml"


@pytest.mark.parametrize("path", sorted(ROOT.glob("egs/*/conf/*.yaml")), ids=lambda path: str(path.relative_to(ROOT)))
def test_a_resolved_config_needs_no_other_file(path):
    config = read_config(path, [])
    Path("resolved.yaml").write_text(config.to_yaml())
    assert "conf:" not in config.to_yaml()
    assert read_config(Path("resolved.yaml"), []) == config


def test_overrides():
    overrides = ["optimizer.learning_rate=1e-4", "network.layers.3.dim=99", "frontend.vad=null", "head.hidden=[5, 6]"]
    config = SpeakerConfig.read(DEMO, [*overrides, "frontend.features.low_freq=50", "schedule.decay=linear"])
    assert (config.optimizer.learning_rate, config.optimizer.weight_decay) == (1e-4, 0.5)
    assert (config.network.layers[3].dim, config.frontend.vad, config.head.hidden) == (99, None, (5, 6))
    assert (config.frontend.features.low_freq, config.frontend.features.num_mel_bins) == (50, 40)


def test_another_networks_name_leaves_the_files_network_behind():
    network = SpeakerConfig.read(DEMO, ["network.channels=16", "network.name=ecapa"]).network
    assert (network.name, network.channels, network.embedding_dim) == ("ecapa", 16, 192)
    assert SpeakerConfig.read(DEMO, ["network.name=xvector"]) == SpeakerConfig.read(DEMO)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lerning_rate=1", "unknown key optimizer.lerning_rate; did you mean learning_rate?"),
        ("network.layers.0.kernal=1", "unknown key network.layers.0.kernal; did you mean kernel?"),
        ("frontend.features.num_mel_bin=1", "unknown key frontend.features.num_mel_bin; did you mean num_mel_bins?"),
        ("trainig.epochs=1", "did you mean training?"),
        ("optimizer.lr=1", "unknown key optimizer.lr; the keys there are learning_rate, "),
        ("augment.noise_snr=[5]", "augment.noise_snr is [5], which has too few values"),
        ("network=[7]", "network is [7]"),
        ("training.epochs=many", "training.epochs is 'many'"),
        ("head.type=arcface", "'softmax', 'am' or 'aam'"),
        ("network.layers.1.dim=7", "layers.1 is residual"),
        ("network.layers.9.dim=7", "no place for network.layers.9.dim"),
        ("examples.chunk_frames=5", "the network's context"),
        ("frontend.features.conf=none.conf", "none.conf: No such file"),
        ("seed", "expected key.sub=value"),
    ],
)
def test_bad_keys_and_values(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        SpeakerConfig.read(DEMO, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: speaker\nseed: 1\nseed: 2\n", "a.yaml:3: not valid YAML: duplicate key seed"),
        ("task: speaker\nhead:\n\ttype: am\n", "a.yaml:3: not valid YAML"),
        ("task: !!python/object/apply:os.system [true]\n", "not valid YAML"),
        ("task: !!bool speaker\n", "does not fit its !!tag"),
        ("task: &a [*a, *a]\n", "does an alias hold itself"),
        ("seed: 1\n", "missing key task"),
        ("nj=4\n", "expected `key: value` lines"),
    ],
)
def test_bad_files(text, message):
    Path("a.yaml").write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        SpeakerConfig.read(Path("a.yaml"))

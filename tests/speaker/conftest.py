import pytest
from helpers import make_data, subtools

CONFIG = """
task: speaker
frontend: {features: {type: fbank, num_mel_bins: 20}, vad: {vad_energy_threshold: 8}}
examples: {chunk_frames: 40, speeds: [0.9, 1], valid_share: 0.2}
network:
  layers: [{dim: 16, kernel: 5, stride: 2}, {dim: 16, kernel: 3, dilation: 2, residual: true}, {dim: 24}]
  embedding_dim: 8
  batch_norm_embedding: true
training: {epochs: 10, batch_size: 8}
optimizer: {learning_rate: 0.01}
monitor: {checkpoint_every: 10}
"""


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with tiny.yaml, data/ and exp/, to be left as it is."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "tiny.yaml").write_text(CONFIG)
    subtools("train", folder / "tiny.yaml", make_data(folder / "data", speakers=4, takes=4), folder / "exp")
    return folder


@pytest.fixture
def model(trained):
    return trained / "exp/model"

# A very small x-vector network, for the synthetic voices. docs/configuration.md lists every key.
task: speaker

frontend:
  features: {type: fbank, conf: conf/fbank.conf}
  cmvn: {type: sliding, cmn_window: 300, center: true}
  vad: {conf: conf/vad.conf}

examples:
  chunk_frames: 100
  valid_share: 0.05

network:
  layers:
    - {dim: 128, kernel: 5, stride: 2}
    - {dim: 128, kernel: 3, residual: true}
    - {dim: 128, kernel: 3, dilation: 2, residual: true}
    - {dim: 256}
  embedding_dim: 64
  batch_norm_embedding: true

head: {type: aam, margin: 0.2, margin_warmup: 0.3}

training: {epochs: 20, batch_size: 64}
optimizer: {learning_rate: 0.004, weight_decay: 0.5}
monitor: {validate_every: 200, checkpoint_every: 200}

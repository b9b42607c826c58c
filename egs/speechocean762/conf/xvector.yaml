# A small x-vector network that trains on a CPU in minutes. docs/configuration.md lists every key.
task: speaker

frontend:
  features: {type: fbank, conf: conf/fbank.conf}
  cmvn: {type: sliding, cmn_window: 1000, center: true}
  vad: {conf: conf/vad.conf}

examples:
  chunk_frames: 120
  speeds: [0.8, 0.9, 1.0, 1.1, 1.2]

network:
  layers:
    - {dim: 256, kernel: 3, stride: 2}
    - {dim: 256, kernel: 3, residual: true}
    - {dim: 1536}
  embedding_dim: 256
  batch_norm_embedding: true

head: {type: aam, margin: 0.2, margin_warmup: 0.3}

training: {epochs: 4, batch_size: 64}
# With 125 speakers the limit is data, and strong weight decay helps most.
optimizer: {learning_rate: 0.003, weight_decay: 1.5}

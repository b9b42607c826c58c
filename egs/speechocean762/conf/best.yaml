# xvector.yaml with 2-D convolutions in front and two more speeds. RESULTS.md has the comparisons behind it.
task: speaker

frontend:
  features: {type: fbank, conf: conf/fbank.conf}
  cmvn: {type: sliding, cmn_window: 1000, center: true}
  vad: {conf: conf/vad.conf}

examples:
  chunk_frames: 120
  speeds: [0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3]

network:
  convolutions:
    - {channels: 16, kernel: 5, time_stride: 2, frequency_stride: 2}
    - {channels: 32, frequency_stride: 2}
  layers:
    - {dim: 384}
    - {dim: 1536}
  embedding_dim: 256
  batch_norm_embedding: true

head: {type: aam, margin: 0.2, margin_warmup: 0.3}

training: {epochs: 3.5, batch_size: 64}
optimizer: {learning_rate: 0.003, weight_decay: 1.5}

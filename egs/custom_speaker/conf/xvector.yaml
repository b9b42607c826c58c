# A small x-vector network for a few hours of speech, which trains on a CPU. docs/configuration.md lists every key.
task: speaker

frontend:
  features: {type: fbank, num_mel_bins: 80, high_freq: -400}
  cmvn: {type: sliding, cmn_window: 1000, center: true}
  vad: {vad_energy_threshold: 5.5, vad_frames_context: 2, vad_proportion_threshold: 0.12}

examples: {chunk_frames: 120, speeds: [0.8, 0.9, 1.0, 1.1, 1.2]}

network:
  layers: [{dim: 256, kernel: 3, stride: 2}, {dim: 256, kernel: 3, residual: true}, {dim: 1536}]
  embedding_dim: 256
  batch_norm_embedding: true
head: {type: aam, margin: 0.2, margin_warmup: 0.3}

training: {epochs: 4, batch_size: 64}
optimizer: {learning_rate: 0.003, weight_decay: 1.5}

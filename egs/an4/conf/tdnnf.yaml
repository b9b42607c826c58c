# A small TDNN-F that trains on one CPU core in minutes. RESULTS.md says how these settings were chosen, and
# docs/configuration.md lists every key.
task: asr

frontend:
  features: {type: mfcc, conf: conf/mfcc_hires.conf, num_ceps: 20}
  cmvn: {type: online}
  ivectors:
    train: {num_gauss: 32, ivector_dim: 8, pca_dim: 24, num_iters: 5}

examples: {buckets: 1, ivector_noise: 0.5, ivector_dropout: 0.3}
supervision: {phone_lm_order: 2, word_loop: true, silence_between_words: 0.5}

network: {input_frames: 7, dim: 192, bottleneck: 48, strides: [3, 3, 3, 3, 3, 3], prefinal: 64}

training: {epochs: 28, batch_size: 16}
optimizer: {name: muon, learning_rate: 0.007, weight_decay: 0.05}
schedule: {decay: linear, warmup: 0.05}
monitor: {log_every: 200, validate_every: 1000, checkpoint_every: 1000}

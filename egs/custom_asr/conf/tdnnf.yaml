# A starting point for a few hours of speech. docs/configuration.md lists every key.
task: asr

frontend:
  features: {type: mfcc, conf: conf/mfcc_hires.conf}
  cmvn: {type: online}
  ivectors:
    train: {num_gauss: 128, ivector_dim: 30, num_iters: 5}

supervision: {phone_lm_order: 2}

network: {dim: 384, bottleneck: 96, strides: [1, 1, 0, 3, 3, 3, 3, 3], prefinal: 128}

training: {epochs: 10, batch_size: 16}
optimizer: {name: muon, learning_rate: 0.003, weight_decay: 0.1}

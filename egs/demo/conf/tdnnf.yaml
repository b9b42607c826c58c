# A very small TDNN-F, for the synthetic voices. docs/configuration.md lists every key.
task: asr

frontend:
  features: {type: fbank, conf: conf/fbank.conf}
  cmvn: {type: online}
  ivectors:
    train: {num_gauss: 32, ivector_dim: 10, num_iters: 3}

examples: {speeds: [1]}

network: {dim: 128, bottleneck: 32, strides: [1, 0, 3, 3], prefinal: 64}

training: {epochs: 4, batch_size: 16}
optimizer: {learning_rate: 0.005, weight_decay: 0.1}

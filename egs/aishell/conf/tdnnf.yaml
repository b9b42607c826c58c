# The size of Kaldi's TDNN-F for AISHELL, meant for GPUs. The training settings have not been tried on the corpus.
# docs/configuration.md lists every key.
task: asr

frontend:
  features: {type: mfcc, conf: conf/mfcc_hires.conf}
  cmvn: {type: online}
  ivectors:
    train: {num_gauss: 512, ivector_dim: 100}

examples: {buckets: 30}
supervision: {biphones: 1500, min_biphone_count: 100}

network: {dim: 1024, bottleneck: 128, strides: [1, 1, 1, 0, 3, 3, 3, 3, 3, 3, 3, 3], prefinal: 256}

training: {epochs: 6, batch_size: 64}
optimizer: {learning_rate: 0.001, weight_decay: 0.05}
schedule: {warmup: 0.03}

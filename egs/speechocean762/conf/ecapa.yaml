# ECAPA-TDNN with 512 channels: a size for a GPU, with settings that were not tuned on this corpus.
# With MUSAN and RIRS_NOISES at hand, add --set augment.noise=DIR --set augment.reverb=DIR.
task: speaker

frontend:
  features: {type: fbank, conf: conf/fbank.conf}
  cmvn: {type: sliding, cmn_window: 1000, center: true}
  vad: {conf: conf/vad.conf}

examples:
  chunk_frames: 200
  speeds: [0.8, 0.9, 1.0, 1.1, 1.2]

spec_augment: {}
network: {name: ecapa, channels: 512}
head: {type: aam, margin: 0.2, margin_warmup: 0.3}

training: {epochs: 10, batch_size: 64}
optimizer: {learning_rate: 0.002, weight_decay: 0.5}

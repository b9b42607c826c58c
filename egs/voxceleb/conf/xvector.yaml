# The x-vector network, with the settings of WeSpeaker's recipe. ../README.md says how they carry over.
task: speaker

frontend:
  features: {type: fbank, num_mel_bins: 80, window_type: hamming}
  vad: null

examples: {chunk_frames: 200, speeds: [0.9, 1.0, 1.1]}
augment: {noise: data/musan, reverb: data/RIRS_NOISES, share: 0.6}

network: {name: xvector, embedding_dim: 512}
head: {type: aam, scale: 32, margin: 0.2, margin_delay: 0.133, margin_warmup: 0.267}

training: {epochs: 13, batch_size: 256}
optimizer: {name: sgd, learning_rate: 0.3, momentum: 0.9, weight_decay: 0.0001}
schedule: {warmup: 0.04, decay: exponential, final: 0.00067}
monitor: {validate_every: 5000, checkpoint_every: 4000, keep_checkpoints: 10}

backend: {speeds: [1.0], scoring: cosine, cohort: speakers, cohort_top: 300}

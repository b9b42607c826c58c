# Large-margin tuning of the model that ecapa.yaml makes, with the settings of WeSpeaker's recipe.
task: speaker
start_from: exp/ecapa/model

frontend:
  features: {type: fbank, num_mel_bins: 80, window_type: hamming}
  vad: null

examples: {chunk_frames: 600, speeds: [1.0]}
augment: {noise: data/musan, reverb: data/RIRS_NOISES, share: 0.6}

network: {name: ecapa, channels: 512, embedding_dim: 192}
head: {type: aam, scale: 32, margin: 0.5}

training: {epochs: 3.5, batch_size: 128}
optimizer: {name: sgd, learning_rate: 0.00015, momentum: 0.9, weight_decay: 0.0001}
schedule: {warmup: 0.2, decay: exponential, final: 0.33}

backend: {speeds: [1.0], scoring: cosine, cohort: speakers, cohort_top: 300}

# Large-margin tuning of the model that ecapa.yaml makes: a short run with longer chunks and a low learning rate.
task: speaker
start_from: exp/ecapa/model

frontend:
  features: {type: fbank, conf: conf/fbank.conf}
  cmvn: {type: sliding, cmn_window: 1000, center: true}
  vad: {conf: conf/vad.conf}

examples:
  chunk_frames: 400  # 600 is usual, but few utterances here are that long.
  speeds: [0.8, 0.9, 1.0, 1.1, 1.2]

network: {name: ecapa, channels: 512}
head: {type: aam, margin: 0.5}

training: {epochs: 1, batch_size: 64}
optimizer: {learning_rate: 0.0001, weight_decay: 0.5}
schedule: {decay: exponential, final: 0.25}

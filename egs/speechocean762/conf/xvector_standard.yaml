# The x-vector network of Snyder et al. (2018), which is the default of `network`, with their softmax classifier.
task: speaker

frontend:
  features: {type: fbank, conf: conf/fbank.conf}
  vad: {conf: conf/vad.conf}

examples:
  chunk_frames: 200
  speeds: [0.9, 1.0, 1.1]

head: {type: softmax, hidden: [512]}

training: {epochs: 6, batch_size: 64}
optimizer: {learning_rate: 0.002, weight_decay: 0.5}

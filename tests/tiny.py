"""Configs that train in seconds, and a language for them to learn."""

import numpy as np
import soundfile
from helpers import RATE, write

SPEAKER = """
task: speaker
frontend: {features: {type: fbank, num_mel_bins: 20}, vad: {vad_energy_threshold: 8}}
examples: {chunk_frames: 40, speeds: [0.9, 1], valid_share: 0.2}
network:
  layers: [{dim: 16, kernel: 5, stride: 2}, {dim: 16, kernel: 3, dilation: 2, residual: true}, {dim: 24}]
  embedding_dim: 8
  batch_norm_embedding: true
training: {epochs: 10, batch_size: 8}
optimizer: {learning_rate: 0.01}
monitor: {checkpoint_every: 10}
"""
PITCHES = {"a": 300, "b": 700, "c": 1400, "d": 2600}
WORDS = ["ab", "cd", "bca", "d", "acb"]
ASR = """
task: asr
lang: {lang}
frontend:
  features: {{type: mfcc, num_mel_bins: 12, num_ceps: 12, use_energy: false}}
  ivectors: {{train: {{num_gauss: 4, ivector_dim: 3, pca_dim: 8, num_iters: 2, ubm_iters: 1}}}}
examples: {{speeds: [0.9, 1], valid_share: 0.1, buckets: 2}}
supervision: {{phone_lm_order: 2}}
spec_augment: {{frequency_masks: 1, frequency_width: 0.1, time_share: 0.02, time_width: 3}}
network: {{dim: 32, bottleneck: 12, strides: [1, 1, 0, 3], prefinal: 16, dropout: [[0, 0], [0.5, 0.1], [1, 0]]}}
training: {{epochs: 25, batch_size: 8}}
optimizer: {{learning_rate: 0.01}}
monitor: {{checkpoint_every: 100}}
"""


def whistled(path, speakers, takes, seed):
    """A language in which each letter is a tone, and each speaker a little out of tune."""
    rng, wavs, text = np.random.default_rng(seed), {}, {}
    path.mkdir()
    for speaker, tuning in enumerate(rng.uniform(0.95, 1.05, speakers)):
        for take in range(takes):
            words = rng.choice(WORDS, rng.integers(1, 5))
            pitches = [0] + [pitch for word in words for pitch in (*map(PITCHES.get, word), 0)]
            track = np.repeat(pitches, rng.integers(1200, 2200, len(pitches))) * tuning
            samples = 5000 * np.sin(2 * np.pi * track.cumsum() / RATE) * (track > 0) + rng.normal(0, 50, len(track))
            utt = f"s{speaker}-{take}"
            wavs[utt], text[utt] = path / f"{utt}.wav", " ".join(words)
            soundfile.write(wavs[utt], samples.astype(np.int16), RATE)
    for name, rows in (("wav.scp", wavs), ("text", text), ("utt2spk", {utt: utt.split("-")[0] for utt in wavs})):
        write(path / name, rows)

"""A peer: torchaudio's Kaldi-compatible features. Usage: fbank|mfcc OPTIONS WAV_SCP WSPECIFIER"""

import ast
import sys
from pathlib import Path

import kaldiio
import soundfile
import torch
from torchaudio.compliance import kaldi

kind, written_options, scp, wspecifier = sys.argv[1:]
compute, options = getattr(kaldi, kind), ast.literal_eval(written_options)
torch.set_num_threads(1)
with torch.inference_mode(), kaldiio.WriteHelper(wspecifier) as write:
    for utt, file in (line.split(maxsplit=1) for line in Path(scp).read_text().splitlines()):
        samples = torch.from_numpy(soundfile.read(file, dtype="int16")[0]).float()
        write(utt, compute(samples[None], energy_floor=0, **options).numpy())

"""fbank, MFCC, CMVN and VAD, with the values that Kaldi gives."""

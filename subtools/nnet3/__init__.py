"""Reading Kaldi's nnet3 networks into our own modules."""

"""Online i-vectors: the extractor in Kaldi's files, its training, and estimation as a stream."""

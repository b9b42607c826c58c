"""Kaldi-style speech recipes in Python, with no compiled Kaldi."""

__version__ = "0.1.0"

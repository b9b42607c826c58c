"""Kaldi-style speech recipes in Python, with no compiled Kaldi."""

import importlib

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """`subtools.load`, imported late so that the dispatchers start without numpy."""
    if name == "load":
        return importlib.import_module("subtools.api").load
    raise AttributeError(f"module 'subtools' has no attribute {name!r}")

"""Kaldi-style speech recipes in Python, with no compiled Kaldi."""

import importlib
import os

__version__ = "0.1.0"

# Unless told this before it starts, onnxruntime stores a device id and sends usage events to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# So that a GPU has the number that nvidia-smi shows, in every command. CUDA's own order is the fastest first.
os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")


def __getattr__(name: str) -> object:
    """`subtools.load`, imported late so that the dispatchers start without numpy."""
    if name == "load":
        return importlib.import_module("subtools.api").load
    raise AttributeError(f"module 'subtools' has no attribute {name!r}")

"""Layers and networks, a file per architecture. Activations are (batch, time, dim)."""

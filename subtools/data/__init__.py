"""Data directories, audio, archives, and the fan-out that spreads them over jobs."""

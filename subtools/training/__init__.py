"""The one trainer, its checkpoints and the experiment folder."""

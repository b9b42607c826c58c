"""Speech recognition: language, supervision, training, search and scoring."""

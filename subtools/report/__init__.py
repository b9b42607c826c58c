"""The HTML report on one experiment or several."""

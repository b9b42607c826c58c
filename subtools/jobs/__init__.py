"""Run a command N times, with a log for each. Standard library only."""

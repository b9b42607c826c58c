"""The model directory and the engines that run it."""

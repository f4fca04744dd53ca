"""Compiling and running happen in worker processes, so that a crash or a hang costs one row."""

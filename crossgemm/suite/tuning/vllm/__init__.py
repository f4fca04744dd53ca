"""Tunes an installed vLLM's own Triton kernels, and writes the config files that it loads."""

"""Hopper's own kernel, in CUDA C++."""

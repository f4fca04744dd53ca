"""Hopper's own kernels, kept only where they measurably beat the portable one."""

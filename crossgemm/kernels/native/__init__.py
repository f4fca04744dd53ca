"""Kernels for one architecture, kept only where they measurably beat the portable one."""

"""Portable Triton GEMM kernels, and the suite that verifies and times them."""

__version__ = "0.1.0"

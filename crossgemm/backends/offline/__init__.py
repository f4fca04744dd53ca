"""Compiling for an absent chip, and reading its machine code."""

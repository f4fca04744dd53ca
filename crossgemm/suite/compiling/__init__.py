"""Compiling for chips that are not there, and reading the machine code."""

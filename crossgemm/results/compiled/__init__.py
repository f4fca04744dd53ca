"""Saved cross-compilations: their format, comparison and report."""

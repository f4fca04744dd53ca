"""Workloads: what is multiplied, in which types, and what the right answer is."""

"""The GPUs of a run: one or many, local or in a Ray cluster. Only the parent writes results."""

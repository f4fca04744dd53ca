"""One run on many GPUs, local or in a Ray cluster. Only the parent writes results."""

"""The static site. Its numbers all come from `results`."""

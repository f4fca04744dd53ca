"""Run files, and the statistics and tables made from them. Nothing here imports torch."""

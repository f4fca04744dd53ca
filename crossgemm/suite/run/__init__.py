"""The parent process of a run. Nothing here imports torch."""

"""What a worker runs: providers, the timer and the ceilings."""

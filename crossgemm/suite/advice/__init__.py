"""What a worker finds out for crossgemm advise, besides the times of the GEMMs."""

"""A model's weight matrices, and the GEMMs that one GPU runs for them."""

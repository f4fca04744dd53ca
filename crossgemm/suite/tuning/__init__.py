"""The tuner, and the replay and validation of its records."""

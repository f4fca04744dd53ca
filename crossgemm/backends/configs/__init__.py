"""Config rules and tile arithmetic that the vendors share."""

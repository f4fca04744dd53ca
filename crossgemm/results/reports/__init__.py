"""Tables and documents made from runs."""

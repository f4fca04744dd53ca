"""Triton's interpreter, its repairs, and stand-ins for other chips."""

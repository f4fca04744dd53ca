"""Shapes from tables and from the logs of BLAS libraries."""

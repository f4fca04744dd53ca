"""Users' own kernels: how they are loaded, kept apart and identified."""

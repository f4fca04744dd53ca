"""Open GEMM libraries as providers. docs/rivals.md says how each is called."""

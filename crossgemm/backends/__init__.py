"""Config providers. Everything that depends on a vendor or a chip lives in this package."""

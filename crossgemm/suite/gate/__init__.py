"""The accuracy gate: bounds, checks and guarded buffers."""

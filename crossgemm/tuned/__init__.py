"""Tuning records: which config won on which device, for which problem and kernel source."""

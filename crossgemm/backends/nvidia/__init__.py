"""NVIDIA: detection, configs by architecture, libraries and telemetry."""

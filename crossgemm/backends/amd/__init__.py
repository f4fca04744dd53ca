"""AMD: detection, configs, libraries and telemetry."""

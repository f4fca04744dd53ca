"""Intel: detection, configs and libraries."""

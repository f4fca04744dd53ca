"""Where shapes come from: the named suites, models and shape files."""

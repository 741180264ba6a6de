"""Small cases that always run, beside the checks against reference data, which skip where that is absent."""

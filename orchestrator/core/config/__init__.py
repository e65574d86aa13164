"""Settings and their sources, limits, credentials and redaction."""

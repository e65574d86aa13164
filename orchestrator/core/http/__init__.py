"""The HTTP client for flows, with its address policy and connection pool."""

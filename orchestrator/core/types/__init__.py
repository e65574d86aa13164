"""Data types without I/O: errors, events, messages, requests, results and node specifications."""

"""Vector store nodes."""

"""The HTTP server for Flowise's and FastGPT's APIs. It requires the `server` extra."""

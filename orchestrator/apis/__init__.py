"""Conversion of requests and results for the Flowise and FastGPT APIs, shared by the server and the CLI."""

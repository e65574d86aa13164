"""Conversion of results to the FastGPT API."""

"""Conversion of requests and results to and from the Flowise API."""

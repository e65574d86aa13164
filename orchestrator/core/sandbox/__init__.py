"""Runs the JavaScript and Python code of flows without access to files, environment variables or processes."""

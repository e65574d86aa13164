"""Generators of the checked-in files that `make docs` updates."""

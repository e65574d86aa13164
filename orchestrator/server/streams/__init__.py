"""Encoders that convert a run's events to each streaming protocol."""

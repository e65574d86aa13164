"""Embedding nodes, with batching and the vector cache."""

"""Nodes that load documents."""

"""Compile an exported flow: readers, graph algorithms and one compiler per kind of flow."""

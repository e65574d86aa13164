"""The base classes, field types and registry that all node types use."""

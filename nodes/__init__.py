"""The base classes of nodes, and every built-in node type."""

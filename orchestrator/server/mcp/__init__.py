"""Flows as MCP tools. Only `routes` is imported at start-up, because the `mcp` package is slow to import."""

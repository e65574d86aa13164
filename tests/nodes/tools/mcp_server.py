"""A real MCP server that runs over stdio or is served over HTTP."""

import os

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")


@server.tool(name="add")
def add_numbers(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool(name="environment")
def list_environment() -> str:
    return " ".join(f"{name}={value}" for name, value in os.environ.items())


@server.tool(name="draw")
def draw_image() -> Image:
    return Image(data=b"picture", format="png")


@server.tool(name="fail")
def raise_error() -> str:
    raise ToolError("no such record")


if __name__ == "__main__":
    server.run()

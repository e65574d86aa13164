"""The `mcp` command, which serves flows as MCP tools over stdio."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from orchestrator.cli import options
from orchestrator.cli.extras import require_extra


def serve_mcp_tools(
    path: Annotated[Path, Argument(metavar="PATH", help="A flow, or a directory of flows.")],
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    model: options.ModelOption = None,
    dry_run: options.DryRunOption = False,
) -> None:
    """Serve flows as MCP tools over stdio."""
    import asyncio

    from orchestrator.engine.loader import read_settings

    with require_extra("server", command="mcp"):
        from orchestrator.server import logs
        from orchestrator.server.flow_registry import FlowRegistry
        from orchestrator.server.mcp.transports import serve_stdio

    logs.log_to_stderr()
    base_settings = read_settings(settings)
    registry = FlowRegistry(path, base_settings, db, model, dry_run=dry_run)
    asyncio.run(serve_stdio(registry, base_settings, dry_run=dry_run))

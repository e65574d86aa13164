"""Translation of a Flowise flow's MCP server configuration to per-flow settings."""

import re
from collections.abc import Iterator
from hashlib import sha256

from orchestrator.importing.output_directory import SettingKey
from orchestrator.importing.source import Row, parse_object_column

_MAX_TOOL_NAME_LENGTH = 64


def translate_mcp_config(record: Row) -> Iterator[tuple[SettingKey, str]]:
    """Yield the settings that keep the MCP token, tool name and description of `record`."""
    if not (config := parse_object_column(record.get("mcpServerConfig"))):
        return
    if not (config.get("enabled") and config.get("token")):
        yield ("server", "mcp_token_sha256"), ""  # Revokes the token of an earlier import.
        return
    yield ("server", "mcp_token_sha256"), sha256(str(config["token"]).encode(errors="replace")).hexdigest()
    yield ("server", "mcp_tool"), str(config.get("toolName") or _derive_tool_name(str(record.get("name") or "")))
    if description := config.get("description"):
        yield ("server", "mcp_description"), str(description)


def _derive_tool_name(flow_name: str) -> str:
    """Return the name that Flowise gives the tool if its configuration has none."""
    return re.sub(r"[^a-z0-9-]+", "_", flow_name.lower()).strip("_")[:_MAX_TOOL_NAME_LENGTH] or "chatflow_tool"

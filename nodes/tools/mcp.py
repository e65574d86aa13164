"""Toolkits for MCP servers that are reached over stdio, streamable HTTP or SSE."""

import shlex
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from orchestrator.core.config.credentials import format_secret_marker
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import placeholders
from orchestrator.core.types.errors import FlowError, Problem
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import get_by_path, to_json_text, to_text
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.tools.base import Toolkit, refusal
from orchestrator.nodes.tools.http_requests import LenientJson
from orchestrator.nodes.tools.mcp_config import McpServerConfig


class McpToolkit(Toolkit):
    mcp_actions: Json[list[str]] = []
    """The names of the server's tools to provide."""

    @abstractmethod
    def get_server_config(self, ctx: Context) -> McpServerConfig: ...

    def selected(self) -> Sequence[str]:
        return self.mcp_actions

    @property
    def stand_in(self) -> str:
        return "an MCP server"

    def problems(self) -> Iterable[Problem]:
        if not self.mcp_actions:
            yield Problem(
                "no-actions",
                "The input mcpActions is empty, so the node provides no tool.",
                "Select at least one action.",
                fatal=False,
            )

    def needs(self) -> Iterable[Need]:
        return [self.get_extra_requirement("mcp", "mcp")]

    def get_configured_variable(self, name: str) -> Any:
        """Return the `$vars` value `name` from the settings, ignoring any override by a caller."""
        return get_by_path({"$vars": self.env.resolve_variables()}, name.strip()) or placeholders.UNKNOWN

    def get_command_requirement(self, server: McpServerConfig) -> Need:
        commands = map(self.env.credentials.restore_secrets, map(shlex.split, self.env.settings.allow_commands))
        allowed = (
            [placeholders.fill_placeholders(token, self.get_configured_variable) for token in tokens]
            for tokens in commands
        )
        redacted_tokens, variable_count = list(map(self._redact_secrets, server.command_tokens)), len(server.env)
        line = " ".join([*redacted_tokens[:variable_count], shlex.join(redacted_tokens[variable_count:])])
        fix = f"If you trust this program, add to the settings file: allow_commands = [{to_json_text(line)}]"
        return Need("setting", f"allow_commands ({line})", server.command_tokens in allowed, fix)

    def _redact_secrets(self, token: str) -> str:
        for name in self.env.settings.inline_secrets:
            token = token.replace(
                self.env.credentials.read_variable(name) or format_secret_marker(name), format_secret_marker(name)
            )
        for name, value in self.env.resolve_variables().items():
            if value and name in self.env.settings.secret_variables:
                token = token.replace(value, f"{{{{$vars.{name}}}}}")
        return token

    def _get_permitted_server(self, ctx: Context) -> McpServerConfig:
        server = self.get_server_config(ctx)
        if server.command and not (permission := self.get_command_requirement(server)).met:
            raise FlowError.from_problems([permission.to_problem()])
        return server

    async def offers(self, ctx: Context) -> Iterable[Offer]:
        from orchestrator.nodes.tools.mcp_client import list_all_tools, run_mcp_session

        if not self.mcp_actions:
            return []
        tools = {
            tool.name: tool for tool in await run_mcp_session(self, self._get_permitted_server(ctx), list_all_tools)
        }
        if missing_names := [name for name in self.mcp_actions if name not in tools]:
            ctx.run.add_notice(
                f'"{self.title}": The MCP server has no tool {", ".join(missing_names)}. '
                f"Available tools: {', '.join(tools)}."
            )
        return [
            Offer(name, tool.description or name, {"properties": {}, **tool.input_schema})
            for name, tool in tools.items()
            if name in self.mcp_actions
        ]

    async def call(self, name: str, ctx: Context, arguments: dict[str, Any]) -> Any:
        from orchestrator.core.llm.function_tool import ToolOutput
        from orchestrator.nodes.tools.mcp_client import call_tool, run_mcp_session

        result = await run_mcp_session(self, self._get_permitted_server(ctx), partial(call_tool, name, arguments))
        text = format_tool_result(result)
        if result.get("isError"):
            raise refusal(text or "The tool failed.")
        artifacts = [
            {"type": block["mimeType"].rpartition("/")[2], "data": f"data:{block['mimeType']};base64,{block['data']}"}
            for block in result["content"]
            if "data" in block
        ]
        return ToolOutput(text, artifacts)


def format_tool_result(result: dict[str, Any]) -> str:
    """Return the text that a model receives for `result`, the JSON data of a `CallToolResult`."""
    return "\n".join(map(_format_content_block, result["content"])) or to_text(result.get("structuredContent"))


def _format_content_block(block: dict[str, Any]) -> str:
    content = block.get("resource", block)
    return (
        str(content["text"])
        if "text" in content
        else f"[{block['type']}: {content.get('uri') or content.get('mimeType')}]"
    )


class CustomMcp(McpToolkit, export="customMCP"):
    """The selected tools of an MCP server, over stdio, streamable HTTP or SSE."""

    tested = "real"
    deferred_inputs: ClassVar = frozenset({"mcpServerConfig"})

    mcp_server_config: Annotated[dict[str, Any], LenientJson]
    """The server: `url` and `headers`, or `command`, `args` and `env`, which need `allow_commands`."""

    def _parse_config(self, lookup: placeholders.Lookup) -> McpServerConfig:
        try:
            server = McpServerConfig.model_validate(placeholders.resolve_placeholders(self.mcp_server_config, lookup))
        except ValidationError:
            server = McpServerConfig()
        if not (server.command or server.url):
            fix = 'Write {"url": "..."} or {"command": "...", "args": [...]}, with text for each value.'
            raise FlowError("The input mcpServerConfig is not a valid MCP server configuration.", fix, code="bad-input")
        return server

    def get_server_config(self, ctx: Context) -> McpServerConfig:
        return self._parse_config(placeholders.create_flowise_lookup(ctx.run, state=ctx.state))

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if "cwd" in self.mcp_server_config:
            yield Problem(
                "unhonoured",
                "The cwd in mcpServerConfig has no effect.",
                "The server starts in the directory of the settings file.",
                fatal=False,
            )
        try:
            self._parse_config(self.get_configured_variable)
        except FlowError as error:
            yield from error.problems

    def needs(self) -> Iterable[Need]:
        yield from super().needs()
        if self.mcp_actions and (server := self._parse_config(self.get_configured_variable)).command:
            yield self.get_command_requirement(server)


class GithubMcp(McpToolkit, export="githubMCP"):
    """The selected tools of GitHub's hosted MCP server."""

    tested = "wire"
    service: ClassVar = Service("https://api.githubcopilot.com/mcp/", "GITHUB_TOKEN", extra="mcp", module="mcp")

    github_enterprise_url: str = ""
    """The URL of a GitHub Enterprise Cloud host."""

    @property
    def _enterprise_url(self) -> str | None:
        host = urlsplit(self.github_enterprise_url.strip()).netloc or self.github_enterprise_url.strip(" /")
        return f"https://copilot-api.{host}/mcp" if host else None

    def get_authored_inputs(self) -> Any:
        return self._enterprise_url or self.service.url

    def needs(self) -> Iterable[Need]:
        return self.service.needs(self, self._enterprise_url)

    def get_server_config(self, ctx: Context) -> McpServerConfig:
        url, key = self.service.resolve_endpoint(self, self._enterprise_url)
        return McpServerConfig(url=url, headers={"Authorization": f"Bearer {key}"})


class _NpmMcpToolkit(McpToolkit):
    """An MCP server that Flowise bundles. Here npx fetches it, if `allow_commands` permits the command."""

    tested = "wire"
    package: ClassVar[str]
    secrets: ClassVar[dict[str, str]] = {}
    """Maps each environment variable that the server reads to the default variable that supplies its value."""

    def _build_server_config(self, env: dict[str, str]) -> McpServerConfig:
        return McpServerConfig(command="npx", args=["-y", self.package], env=env)

    def needs(self) -> Iterable[Need]:
        permission = self.get_command_requirement(self._build_server_config(self.secrets))
        return [*super().needs(), *map(self.get_secret_requirement, self.secrets.values()), permission]

    def get_server_config(self, ctx: Context) -> McpServerConfig:
        return self._build_server_config(
            {name: self.require_secret(source_name) for name, source_name in self.secrets.items()}
        )


class SequentialThinkingMcp(_NpmMcpToolkit, export="sequentialThinkingMCP"):
    """The sequential thinking MCP server, started with npx."""

    package = "@modelcontextprotocol/server-sequential-thinking"


class SlackMcp(_NpmMcpToolkit, export="slackMCP"):
    """The Slack MCP server for a bot token, started with npx."""

    package = "@modelcontextprotocol/server-slack"
    secrets = {"SLACK_BOT_TOKEN": "SLACK_BOT_TOKEN", "SLACK_TEAM_ID": "SLACK_TEAM_ID"}


class BraveMcp(_NpmMcpToolkit, export="braveSearchMCP"):
    """Brave's MCP server, started with npx."""

    package = "@brave/brave-search-mcp-server"
    secrets = {"BRAVE_API_KEY": "BRAVE_SEARCH_API_KEY"}

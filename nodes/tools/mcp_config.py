"""The connection settings of an MCP server."""

from urllib.parse import urlsplit

from pydantic import AliasChoices, Field

from orchestrator.core.types.fields import InputModel


class McpServerConfig(InputModel):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    transport: str = Field(default="", validation_alias=AliasChoices("type", "transport"))

    @property
    def uses_sse(self) -> bool:
        return self.transport == "sse" or urlsplit(self.url).path.rstrip("/").endswith("/sse")

    @property
    def command_tokens(self) -> list[str]:
        """The command in the form that `allow_commands` lists.

        The form includes environment variable names, because NODE_OPTIONS alone can run arbitrary code.
        """
        return [*(f"{name}=*" for name in sorted(self.env)), self.command, *self.args]

"""FastGPT's MCP tool sets, and the single tools that a flow takes from one."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError, field_validator

from orchestrator.core.http.request_builder import RequestBuilder
from orchestrator.core.types.errors import FlowError, Problem, RunError
from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.builtin_tools import get_tool_binding
from orchestrator.nodes.fastgpt.conversion import UNDEFINED
from orchestrator.nodes.fastgpt.flow_inputs import FlowInputs
from orchestrator.nodes.fastgpt.secret_headers import SecretHeaders
from orchestrator.nodes.tools.mcp import format_tool_result
from orchestrator.nodes.tools.mcp_config import McpServerConfig

if TYPE_CHECKING:
    from mcp import Client

RAW_RESPONSE_KEY = "system_rawResponse"
_LEGACY_TOOL_INPUTS = ("toolData", "system_toolData")
_HTTP_URL = re.compile(r"https?://", re.IGNORECASE)


class _ToolSummary(InputModel):
    name: str = ""
    description: str = ""
    input_schema: dict[str, Any] | None = None


class _McpConfig(_ToolSummary):
    """A tool set or one tool. An export either describes the server, or names FastGPT's record of it in `tool_id`."""

    tool_id: str = ""
    url: str = ""
    header_secret: dict[str, dict[str, Any]] = {}
    tool_list: list[_ToolSummary] = []

    @field_validator("header_secret", mode="before")
    @classmethod
    def _name_single_secret(cls, secrets: Any) -> Any:
        """Convert the legacy form, which is one secret for the Authorization header."""
        is_single = isinstance(secrets, dict) and any(isinstance(secrets.get(key), str) for key in ("value", "secret"))
        return ({"Authorization": secrets} if any(secrets.values()) else {}) if is_single else secrets


@dataclass(frozen=True)
class McpServer:
    """The MCP server of a tool set node or a tool node."""

    node: FastGPTNode
    config: _McpConfig

    @classmethod
    def from_config(cls, node: FastGPTNode, config: Any) -> McpServer:
        try:
            return cls(node, _McpConfig.model_validate(config))
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"])) or "value"
            cause = f"The {field} of the MCP configuration is invalid."
            raise FlowError(cause, "Export the flow from FastGPT again.", code="bad-input") from None

    @classmethod
    def from_tool_node(cls, node: FastGPTNode) -> McpServer | None:
        """Return the server of the tool that `node` calls, or None if it is not an MCP tool or is replaced."""
        spec = node.spec
        configs = (spec.tool_config.get("mcpTool"), *map(spec.inputs.get, _LEGACY_TOOL_INPUTS))
        config = next(filter(None, configs), None) if spec.type == "tool" else None
        return cls.from_config(node, config) if config and get_tool_binding(node, spec.target) is None else None

    @property
    def _tool_id(self) -> str:
        """`mcp-SET/TOOL`, `mcp-SET/SET NAME/TOOL`, or the id of a tool set."""
        return self.config.tool_id or self.node.spec.target

    @property
    def _tool_set_id(self) -> str:
        return self._tool_id.removeprefix("mcp-").partition("/")[0]

    @property
    def _bound_url(self) -> str:
        binding = self.node.env.settings.tools.get(self._tool_set_id)
        return binding if isinstance(binding, str) and _HTTP_URL.match(binding) else ""

    @property
    def _url(self) -> str:
        return self._bound_url or self.config.url.strip()

    def _get_url_requirement(self) -> Need:
        is_met = bool(_HTTP_URL.match(self._url))
        return self.node.get_setting_requirement("tools", self._tool_set_id, "https://example.com/mcp", met=is_met)

    def iter_requirements(self) -> Iterator[Need]:
        yield self.node.get_extra_requirement("mcp", "mcp")
        yield self._get_url_requirement()
        yield from SecretHeaders(self.node, self.config.header_secret).iter_requirements()

    async def _run_session[T](self, visit: WorkflowContext, operation: Callable[[Client], Awaitable[T]]) -> T:
        from orchestrator.nodes.tools.mcp_client import run_mcp_session

        if not (requirement := self._get_url_requirement()).met:
            raise FlowError.from_problems([requirement.to_problem()])
        credentials = self.node.env.credentials
        request = RequestBuilder(credentials)
        if token := credentials.get_secret("MCP_TOKEN", self.node.spec, self._url):
            request.set_authorization("Bearer", token)
        SecretHeaders(self.node, self.config.header_secret).add_to_request(request, self.node.create_resolver(visit))
        server = McpServerConfig(url=self._url, headers=request.headers)
        return await run_mcp_session(self.node, server, operation, trusted_url=self._bound_url)

    async def list_tools(self, visit: WorkflowContext) -> list[Offer]:
        """Return the tools that the export lists, or all of the server's tools if it lists none.

        The server is asked only if the export lacks a schema.
        """
        summaries, env = {tool.name: tool for tool in self.config.tool_list}, self.node.env
        exported = [_build_offer(tool.name, tool.description, tool.input_schema) for tool in summaries.values()]
        if summaries and all(tool.input_schema is not None for tool in summaries.values()):
            return exported

        async def fetch_tools() -> list[Offer]:
            from orchestrator.nodes.tools.mcp_client import list_all_tools

            tools = await self._run_session(visit, list_all_tools)
            return [_build_offer(tool.name, tool.description, tool.input_schema) for tool in tools]

        offers = await env.policy.await_service(
            lambda: env.call_external("tools", fetch_tools, of=self.node.spec.id, selected=list(summaries)),
            stub=lambda: exported or [_build_offer(self.node.spec.id, "A stand-in.", None)],
        )
        if missing_names := summaries.keys() - {offer.name for offer in offers}:
            visit.run.add_notice(f'"{self.node.title}": The MCP server has no tool {", ".join(sorted(missing_names))}.')
        return [offer for offer in offers if not summaries or offer.name in summaries]

    async def call_tool(self, visit: WorkflowContext, name: str, arguments: Values) -> Values:
        """Return the protocol's result of the tool `name`, or raise a `RunError` if the result is an error."""

        async def send_call() -> Values:
            from orchestrator.nodes.tools.mcp_client import call_tool

            return await self._run_session(visit, partial(call_tool, name, arguments))

        def build_stub() -> Values:
            visit.run.add_notice(f'Stand-in for the MCP tool {name} in "{self.node.title}"')
            return {"content": [{"type": "text", "text": f"[Dry run: a stand-in for the MCP tool {name}.]"}]}

        env, tool_id = self.node.env, f"{self._tool_set_id}/{name}"
        result: Any = await env.policy.await_service(
            lambda: visit.run_once(
                object,
                lambda _: env.call_external("function", send_call, tool=tool_id, given=arguments),
                request=(tool_id, arguments),
                durable=True,
            ),
            stub=build_stub,
        )
        if result.get("isError"):
            raise RunError(f"The MCP tool {name} failed: {format_tool_result(result)}", code="tool")
        return dict(result)

    async def call_configured_tool(self, visit: WorkflowContext, inputs: Values) -> Values:
        """Call the tool of a tool node with the node's `inputs`."""
        arguments = {
            key: value
            for key, value in inputs.items()
            if not key.startswith("system_") and key not in _LEGACY_TOOL_INPUTS
        }
        return await self.call_tool(visit, self.config.name or self._tool_id.rpartition("/")[2], arguments)


def _build_offer(name: str, description: str | None, schema: dict[str, Any] | None) -> Offer:
    return Offer(name, description or name, {"type": "object", "properties": {}, **(schema or {})})


class ToolSet(FastGPTNode, export="toolSet"):
    """Gives a tool-calling node the tools of an MCP server."""

    tested = "real"
    response_fields = {"toolRes": RAW_RESPONSE_KEY}

    @cached_property
    def server(self) -> McpServer:
        # A legacy export holds the configuration in the node's first input.
        config = self.spec.tool_config.get("mcpToolSet", next(iter(self.spec.inputs.values()), None))
        if not isinstance(config, dict) or any(map(self.spec.tool_config.get, ("systemToolSet", "httpToolSet"))):
            cause = "Only MCP tool sets are supported, because the export does not hold the code of others."
            raise FlowError(cause, "Attach its tools one by one, and bind each.", code="unknown-node")
        return McpServer.from_config(self, config)

    def problems(self) -> Iterable[Problem]:
        try:
            _ = self.server
        except FlowError as error:
            return error.problems
        return ()

    def needs(self) -> Iterable[Need]:
        return () if self.problems() else self.server.iter_requirements()

    def get_tool_output(self, outputs: Values) -> Any:
        result = outputs.get(RAW_RESPONSE_KEY)
        return format_tool_result(result) if result else outputs.get("error", UNDEFINED)

    async def run(self, visit: WorkflowContext) -> NodeResult:
        """Execute the call that a tool-calling node passed as `name` and `arguments`. Without one, do nothing."""
        if not (call := visit.get_inputs(FlowInputs).tool_arguments.get(self.spec.id)):
            return NodeResult()
        return NodeResult({RAW_RESPONSE_KEY: await self.server.call_tool(visit, call["name"], call["arguments"])})

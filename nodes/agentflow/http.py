"""The Agentflow HTTP node."""

from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, ClassVar, Literal
from urllib.parse import parse_qsl

from pydantic import Field

from orchestrator.core.config.credentials import get_url_origin
from orchestrator.core.http.messages import HttpResponse, get_display_origin
from orchestrator.core.http.request_builder import RequestBuilder, create_json_body_error, render_rows
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import to_text, try_parse_json
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.agentflow.base import AgentflowNode, AgentflowOutput, KeyValueRow
from orchestrator.nodes.agentflow.execution_history import UpstreamState
from orchestrator.nodes.agentflow.rich_text import to_markdown
from orchestrator.nodes.agentflow.variables import VariableResolver
from orchestrator.nodes.base.workflow_node import WorkflowContext

_BEARER_TOKEN_VARIABLE, _BASIC_AUTH_VARIABLE = "HTTP_BEARER_TOKEN", "HTTP_BASIC_AUTH"


class AgentflowHttp(AgentflowNode, export="httpAgentflow"):
    """Sends an HTTP request."""

    tested: ClassVar = "wire"

    method: str = Field("GET", examples=["GET", "POST", "PUT", "PATCH", "DELETE"])
    """The HTTP method."""
    url: str
    """The request URL, which may contain placeholders."""
    headers: Json[list[KeyValueRow]] = []
    """The request headers. A row with an empty value is omitted."""
    query_params: Json[list[KeyValueRow]] = []
    """The query parameters. A row with an empty value is omitted."""
    body_type: Literal["", "json", "raw", "formData", "xWwwFormUrlencoded"] = ""
    """The encoding of `body`. Without it, no body is sent."""
    body: str | list[KeyValueRow] | dict[str, Any] = ""
    """The request body, as text, a mapping or rows. A GET request has none."""
    response_type: Literal["json", "text", "arraybuffer", "base64"] = "json"
    """How the response body is decoded. `arraybuffer` and `base64` both produce Base64 text."""
    update_state: Json[list[KeyValueRow]] = []
    """No effect: this node does not update the state."""

    def needs(self) -> Iterable[Need]:
        origin = get_url_origin(to_markdown(self.url))
        if self.spec.credential and origin.startswith("http") and "{{" not in origin:
            yield self.get_setting_requirement(
                "credentials",
                origin,
                "VARIABLE_WITH_THE_TOKEN",
                met=bool(self._create_authenticated_request(origin).headers),
            )

    def _create_authenticated_request(self, url: str) -> RequestBuilder:
        """Use only a secret that the user bound to the origin of `url`, because the flow chooses that URL."""
        credentials = self.env.credentials
        request = RequestBuilder(credentials)
        if token := credentials.get_secret(_BEARER_TOKEN_VARIABLE, self.spec, url):
            request.set_authorization("Bearer", token)
        elif login := credentials.get_secret(_BASIC_AUTH_VARIABLE, self.spec, url):
            request.set_basic_auth(login)
        return request

    async def run_step(self, ctx: WorkflowContext, upstream: UpstreamState) -> AgentflowOutput:
        variables = VariableResolver(upstream)
        url = self.resolve_request_url(variables.resolve_url(self.url))
        request = self._create_authenticated_request(url)
        request.add_headers((name, value) for name, value in _resolve_rows(self.headers, variables) if value)
        params = [(name, value) for name, value in _resolve_rows(self.query_params, variables) if value]
        if self.method != "GET" and self.body and self.body_type:
            self._set_body(request, variables)
        content = request.content
        # The step omits the headers, query and path, because they may contain secrets.
        body = self.redact_value(next(iter(content.values()), None))
        ctx.step.input = {"http": {"method": self.method, "url": get_display_origin(url), "body": body}}

        async def send_request(_: Context) -> Any:
            response = await self.http.request(self.method, url, headers=request.headers, params=params, **content)
            return self._serialize_response(response)

        result: Any = await ctx.run_once(
            object, send_request, request=(self.method, url, params, content), durable=self.method != "GET"
        )
        if result["status"] >= HTTPStatus.BAD_REQUEST:
            ctx.run.add_notice(f'"{self.title}": {get_display_origin(url)} answered with status {result["status"]}.')
        self.emit_answer_text(ctx, to_text(result["data"]))
        return AgentflowOutput({"http": result})

    def _set_body(self, request: RequestBuilder, variables: VariableResolver) -> None:
        body, is_form = self.body, self.body_type not in ("json", "raw")
        if self.body_type == "raw" and isinstance(body, str) and "json" not in request.headers.get("content-type", ""):
            return request.set_text(variables.resolve_text(body))
        try:
            data = _resolve_rows(body, variables) if isinstance(body, list) else variables.resolve_json(body)
        except ValueError as error:
            if not is_form:
                raise create_json_body_error(error, code="bad-input") from None
            data = [(name, variables.resolve_text(value)) for name, value in parse_qsl(to_markdown(str(body)))]
        if is_form:
            return request.set_form(data, multipart=self.body_type == "formData")
        return request.set_json(dict(data) if isinstance(body, list) else data)

    def _serialize_response(self, response: HttpResponse) -> dict[str, Any]:
        data: Any = response.text
        if self.response_type in ("base64", "arraybuffer"):
            data = b64encode(response.body).decode()
        elif self.response_type == "json":
            data = try_parse_json(data)
        phrase = ""
        with suppress(ValueError):
            phrase = HTTPStatus(response.status).phrase
        return {"data": data, "status": response.status, "statusText": phrase, "headers": dict(response.headers)}


def _resolve_rows(rows: Iterable[KeyValueRow], variables: VariableResolver) -> list[tuple[str, str]]:
    return render_rows(rows, lambda value: variables.resolve_text(to_text(value)))

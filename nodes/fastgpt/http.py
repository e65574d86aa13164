"""The FastGPT HTTP node."""

import asyncio
import re
from collections.abc import Iterable
from functools import cached_property
from html import escape
from typing import Any

from pydantic import Field, model_validator

from orchestrator.core.http.request_builder import RequestBuilder, create_json_body_error, render_rows
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.placeholders import UNKNOWN, Lookup, fill_placeholders
from orchestrator.core.templating.quoting import fill_json, fill_url
from orchestrator.core.types.errors import Problem, RunError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import get_by_path, to_json_text, try_parse_json
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.workflow_node import WorkflowContext
from orchestrator.nodes.base.workflow_state import NodeResult, Values
from orchestrator.nodes.fastgpt.base import FastGPTNode
from orchestrator.nodes.fastgpt.builtin_tools import call_system_tool, get_tool_requirements
from orchestrator.nodes.fastgpt.conversion import UNDEFINED, to_template_text
from orchestrator.nodes.fastgpt.definition import Choice, OutputPort
from orchestrator.nodes.fastgpt.secret_headers import SecretHeaders

_SYSTEM_TOOL_NAME = re.compile(r"/?[\w-]+(?:/[\w-]+)*")
_MULTI_MATCH_SYNTAX = re.compile(r"[*,]|\.\.|\[[-\d]*:|\[\?")
_RAW_CONTENT_TYPES = {"xml": "application/xml", "raw-text": "text/plain; charset=utf-8"}
_MISSING_URL = Problem("no-address", "The node has no URL.", "Enter the URL on the canvas.", fatal=False)


def query_json_path(data: Any, path: str) -> Any:
    """Return the match of `path` in `data`, or a list if `path` can match several values. `$.` is implied."""
    if not isinstance(data, dict | list):
        return UNDEFINED
    if not _MULTI_MATCH_SYNTAX.search(path):
        return UNDEFINED if (match := get_by_path(data, path.removeprefix("$"))) is None else match
    import jsonpath

    from orchestrator.core.sandbox.json_path import find_matches

    try:
        absolute_path = path if path.startswith("$") else f"${path}" if path.startswith(("[", "..")) else f"$.{path}"
        return find_matches(absolute_path, data) or UNDEFINED
    except jsonpath.JSONPathError as error:
        raise RunError(
            f"The output key {path!r} is not a JSONPath: {error.message}.", "Correct the key on the canvas."
        ) from None


class FastGPTHttp(FastGPTNode, export="httpRequest468"):
    """Sends an HTTP request."""

    raw_inputs = frozenset({"system_httpReqUrl", "system_httpJsonBody"})
    response_fields = {"httpResult": "httpRawResponse"}

    url: str = Field("", alias="system_httpReqUrl")
    """The request URL, which may contain placeholders."""
    body: str = Field("", alias="system_httpJsonBody")
    """The template of a JSON, XML or text body."""
    content_type: str = Field(
        "json",
        alias="system_httpContentType",
        examples=["json", "form-data", "x-www-form-urlencoded", "xml", "raw-text", "none"],
    )
    """The encoding of the body."""
    headers: Json[list[Choice]] = Field([], alias="system_httpHeader")
    """The request headers."""
    params: Json[list[Choice]] = Field([], alias="system_httpParams")
    """The query parameters."""
    form: Json[list[Choice]] = Field([], alias="system_httpFormBody")
    """The fields of a form body."""
    secrets: dict[str, dict[str, Any]] = Field({}, alias="system_header_secret")
    """The secret of `Bearer`, `Basic` or a header: a `value`, or else the variable that `check` names."""

    @model_validator(mode="before")
    @classmethod
    def _drop_custom_inputs(cls, inputs: Values) -> Values:
        """Drop the inputs that the flow's author added, which may collide with fields such as `url` or `body`."""
        return {key: value for key, value in inputs.items() if key.startswith("system_") or key in ("spec", "env")}

    @cached_property
    def _system_tool_name(self) -> str:
        """The FastGPT server function that `url` names instead of a URL, or an empty string."""
        return self.url.strip() if _SYSTEM_TOOL_NAME.fullmatch(self.url.strip()) else ""

    def problems(self) -> Iterable[Problem]:
        return () if self.url.strip() else [_MISSING_URL]

    def needs(self) -> Iterable[Need]:
        if self._system_tool_name:
            yield from get_tool_requirements(self, self._system_tool_name)
        yield from SecretHeaders(self, self.secrets).iter_requirements()

    def get_tool_output(self, outputs: Values) -> Any:
        extracted = {
            out.key: outputs[out.key] for out in self.spec.outputs.values() if out.is_custom and out.key in outputs
        }
        return extracted or outputs.get("httpRawResponse", outputs.get("error", UNDEFINED))

    async def run(self, visit: WorkflowContext) -> NodeResult:
        if not self.url.strip():
            raise RunError(_MISSING_URL.cause, _MISSING_URL.fix)
        resolver = self.create_resolver(visit)
        inputs = self.resolve_inputs(visit, resolver)
        node_inputs = dict.fromkeys(self.custom_input_keys, UNDEFINED) | inputs

        def lookup_name(name: str) -> Any:
            return node_inputs[name] if name in node_inputs else resolver.lookup_name(name)

        def lookup_url_name(name: str) -> Any:
            """Look up `name` for the URL, the only field in which a variable shadows an input of the same name."""
            return visit.scope.variables[name] if name in visit.scope.variables else lookup_name(name)

        method = str(inputs.get("system_httpMethod") or "POST").upper()
        request = RequestBuilder(self.env.credentials)
        if method in ("POST", "PUT", "PATCH"):
            self._set_body(request, lookup_name)
        content = request.content
        # The journal identifies the request by these values, so they must not include the secret headers.
        identity = (method, self.url, inputs, content and content | {"headers": dict(request.headers)})

        if method in ("POST", "PUT", "PATCH") and self.content_type == "json" and not content:
            request.set_text("{}", "application/json")
        error_details: Values = {}

        async def send_request(ctx: Context) -> Any:
            if self._system_tool_name:
                return await call_system_tool(
                    ctx, self, self._system_tool_name, try_parse_json(content.get("body") or "{}")
                )
            url = self.resolve_request_url(fill_url(self.url, lookup_url_name, to_template_text, encoded=True))
            SecretHeaders(self, self.secrets).add_to_request(request, resolver)
            request.add_headers(_resolve_rows(self.headers, lookup_name))
            params, timeout = _resolve_rows(self.params, lookup_name), inputs.get("system_httpTimeout")
            response = await self.http.request(
                method, url, headers=request.headers, params=params, timeout=timeout, **request.content
            )
            if not response.ok:
                error_details.update(status=response.status, data=try_parse_json(response.text))
            response.raise_for_status()
            return try_parse_json(response.text)

        try:
            data = await visit.run_once(object, send_request, request=identity, durable=method != "GET")
        except RunError as error:
            raw_error = {"message": error.problems[0].cause, **error_details}
            return self.recover_from_error(visit, error, system_httpRawError=raw_error)
        outputs = [output for output in self.spec.outputs.values() if output.is_custom]
        extracted = {output.key: await asyncio.to_thread(self._extract_output, data, output) for output in outputs}
        return NodeResult(
            {key: value for key, value in extracted.items() if value is not UNDEFINED} | {"httpRawResponse": data}
        )

    def _extract_output(self, data: Any, output: OutputPort) -> Any:
        match = query_json_path(data, output.key)
        if match is UNDEFINED and output.value_type == "string":
            return self.env.policy.substitute_value(match, f"[Dry run: a stand-in for {output.key}.]")
        return match

    def _set_body(self, request: RequestBuilder, lookup: Lookup) -> None:
        body_type = self.content_type
        if body_type in ("form-data", "x-www-form-urlencoded"):
            request.set_form(_resolve_rows(self.form, lookup), multipart=body_type == "form-data")
        elif body_type in _RAW_CONTENT_TYPES and self.body.strip():
            render = (lambda value: escape(to_template_text(value))) if body_type == "xml" else to_template_text
            request.set_text(fill_placeholders(self.body, lookup, render), _RAW_CONTENT_TYPES[body_type])
        elif body_type != "none" and self.body.strip():
            try:
                data = fill_json(
                    self.body, lambda name: UNDEFINED if (value := lookup(name)) is UNKNOWN else value, to_template_text
                )
            except ValueError as error:
                raise create_json_body_error(error) from None
            request.set_text(to_json_text(data), "application/json")


def _resolve_rows(rows: list[Choice], lookup: Lookup) -> list[tuple[str, str]]:
    return render_rows(rows, lambda text: fill_placeholders(text, lookup, to_template_text))

"""Tools that send one HTTP request with parameters that the model supplies."""

import html
import re
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from orchestrator.core.llm.json_schema import Schema, SchemaProperty, object_of
from orchestrator.core.llm.structured_output import extract_json
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.tools.base import ToolNode, encode_path_segment, report_errors_to_model

_PREFIXED_INPUT = re.compile(r"requests?(?:Get|Post|Put|Delete)(.)(.*)")


def _strip_editor_markup(value: Any) -> Any:
    """Return `value` without the HTML markup that the canvas editor adds."""
    is_html = isinstance(value, str) and value.startswith("<p>")
    return html.unescape(re.sub(r"<[^<>]*>", "", value)).strip() if is_html else value


def _parse_url_input(value: Any) -> Any:
    """Return the URL in `value`. The editor converts a URL to a link, and the author edits only the link's text."""
    text = _strip_editor_markup(value)
    link = isinstance(text, str) and re.fullmatch(r"\[(.+?)\]\(.*?\)(.*)", text)
    return link[1] + link[2] if link else text


def _parse_json_input(value: Any) -> Any:
    text = _strip_editor_markup(value)
    if not isinstance(text, str):
        return text
    return extract_json(text) or ({} if text.strip() in ("", "{}") else text)


LenientJson = BeforeValidator(_parse_json_input)
"""A validator for inputs that accept a JavaScript object literal as well as JSON."""


class _RequestParameter(SchemaProperty):
    parameter_location: str = Field("query", alias="in", examples=["query", "path"])
    """The part of the URL that receives the value in a GET or DELETE request."""


class Requests(ToolNode, export=("requestsGet", "requestsPost", "requestsPut", "requestsDelete")):
    """Sends a request to the node's URL, with the query, path and body values that the model gives."""

    tested = "real"

    url: Annotated[str, BeforeValidator(_parse_url_input)] = ""
    """The request URL. If it is empty, the model supplies the URL."""
    name: str = ""
    """The tool name that the model receives, in lowercase. The default is `requests_METHOD`."""
    description: str = ""
    """The tool description that the model receives."""
    headers: Annotated[dict[str, Any], LenientJson] = {}
    """The request headers."""
    body: Annotated[dict[str, Any], LenientJson] = {}
    """The fields of the JSON body of a POST or PUT request, which the model's values are merged with."""
    fields: Annotated[dict[str, _RequestParameter], LenientJson] = Field(
        {}, validation_alias=AliasChoices("queryParamsSchema", "bodySchema")
    )
    """The parameters that the model supplies, by name: for the query and path, or for the body."""
    max_output_length: int | None = None
    """The number of characters at which the response is truncated."""

    @model_validator(mode="before")
    @classmethod
    def _drop_prefixes(cls, inputs: dict[str, Any]) -> dict[str, Any]:
        """Remove the node type prefix that newer Flowise versions add to the keys of `inputs`."""
        prefixed = ((_PREFIXED_INPUT.fullmatch(key), value) for key, value in inputs.items() if value not in ("", None))
        return inputs | {match[1].lower() + match[2]: value for match, value in prefixed if match}

    @property
    def _method(self) -> str:
        return self.spec.type.removeprefix("requests").upper()

    @property
    def _argument_name(self) -> str:
        return "body" if self._method in ("POST", "PUT") else "queryParams"

    @property
    def stand_in(self) -> str:
        return f"a {self._method} request"

    def offer(self) -> Offer:
        required = [name for name, field in self.fields.items() if field.required]
        values = object_of({name: field.to_json_schema() for name, field in self.fields.items()}, required)
        parameters: dict[str, Schema] = {self._argument_name: values} | (
            {} if self.url else {"url": {"type": "string"}}
        )
        required_parameters = [name for name in parameters if name == "url" or required]
        name = self.name.lower() or f"requests_{self._method.lower()}"
        return Offer(
            name,
            self.description or f"Sends an HTTP {self._method} request.",
            object_of(parameters, required_parameters),
        )

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> str:
        supplied = arguments.get(self._argument_name, {})
        url, values = self.url or arguments["url"], {n: supplied[n] for n in self.fields or supplied if n in supplied}
        if self._argument_name == "body":
            # The model can override the author's body fields only if the node has a schema.
            content: dict[str, Any] = {"json": self.body | values if self.fields else values | self.body}
        else:
            for name in [
                name for name in values if name in self.fields and self.fields[name].parameter_location == "path"
            ]:
                url = _insert_path_segment(url, name, encode_path_segment(values.pop(name)))
            content = {"params": values}
        with report_errors_to_model():
            response = await self.http.request(self._method, url, headers=self.headers, **content)
            response.raise_for_status()
        return response.text[: self.max_output_length or None]


def _insert_path_segment(url: str, name: str, segment: str) -> str:
    """Substitute `segment` for `:name` in `url`, or append it to the path if there is no such placeholder."""
    path, separator, query = url.partition("?")
    path, match_count = re.subn(rf"(?<=/):{re.escape(name)}\b", lambda _: segment, path)
    return (path if match_count else f"{path.rstrip('/')}/{segment}") + separator + query

"""The toolkit that builds tools from an OpenAPI document."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlencode, urljoin

from pydantic import AliasChoices, Field

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.fields import Json
from orchestrator.core.types.javascript_values import to_json_text, to_text
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.tools import Offer
from orchestrator.nodes.base.file_access import FileSource
from orchestrator.nodes.base.scripts import get_code_requirements, run_code
from orchestrator.nodes.tools.base import Toolkit, encode_path_segment, report_errors_to_model
from orchestrator.nodes.tools.openapi_operations import (
    Operation,
    index_servers,
    iter_operations,
    join_values,
    parse_openapi_document,
    resolve_server_url,
)


class OpenApiToolkit(Toolkit, export="openAPIToolkit"):
    """A tool for each operation of an OpenAPI document."""

    tested = "real"
    deferred_inputs: ClassVar = frozenset({"customCode"})

    input_type: str = Field("file", examples=["file", "link"])
    """Whether the document comes from `openApiFile` or from `openApiLink`."""
    file: str = Field("", validation_alias=AliasChoices("openApiFile", "yamlFile"))
    """The OpenAPI document: a data URL, or a name that `[files]` in the settings binds."""
    open_api_link: str = ""
    """The URL of the OpenAPI document."""
    selected_server: str = ""
    """The base URL of the requests. The default is the server that the document lists."""
    selected_endpoints: Json[list[str]] = []
    """The operations to provide as tools. The default is all operations."""
    headers: Json[dict[str, Any]] = {}
    """The headers of every request."""
    remove_nulls: bool = False
    """Whether arguments whose value is null are omitted."""
    custom_code: str = ""
    """JavaScript that runs instead of the request, and receives `$url` and `$options`."""

    @cached_property
    def _upload(self) -> FileSource | None:
        loader = self.create_embedded_component("fileLoader", {"file": self.file})
        return loader if isinstance(loader, FileSource) and self.input_type != "link" else None

    @cached_property
    def _discovered(self) -> dict[str, Any]:
        """The `server`, `operations` and `document_server` that `offers` reads from the document."""
        return {}

    def needs(self) -> Iterable[Need]:
        return [*(self._upload.needs() if self._upload else ()), *get_code_requirements(self, self.custom_code)]

    def list_local_files(self) -> Iterable[Path]:
        return self._upload.list_local_files() if self._upload else ()

    def selected(self) -> Sequence[str]:
        return self.selected_endpoints

    @property
    def stand_in(self) -> str:
        return "the operations of an API"

    def get_authored_inputs(self) -> Any:
        """Include an uploaded document's server. A downloaded document cannot authorize a private address."""
        return [self.spec.inputs, self._upload and self._discovered.get("document_server")]

    async def offers(self, ctx: Context) -> Iterable[Offer]:
        if self._upload:
            _, content = await asyncio.to_thread(next, self._upload.iter_files())
        else:
            response = await self.http.request("GET", self.open_api_link)
            response.raise_for_status()
            content = response.body
        document = await asyncio.to_thread(parse_openapi_document, content)
        selected_url = "" if self.selected_server == "error" else self.selected_server
        server_url = resolve_server_url(document, selected_url)
        # A caller can override `selected_server`, so only a URL that the document lists counts as the document's.
        document_server = server_url if not selected_url or selected_url in index_servers(document) else None
        if not (server := urljoin(self.open_api_link, server_url).rstrip("/")).startswith("http"):
            raise FlowError("The OpenAPI document names no server.", "Add `servers` to the document.", code="bad-file")
        operations = {operation.name: operation for operation in iter_operations(document, self.selected_endpoints)}
        is_authored_file = self.file in to_text(self.spec.inputs) or not self.file.startswith("data:")
        self._discovered.update(
            server=server, operations=operations, document_server=document_server if is_authored_file else None
        )
        return [Offer(name, operation.description, operation.parameters) for name, operation in operations.items()]

    async def call(self, name: str, ctx: Context, arguments: dict[str, Any]) -> Any:
        operation: Operation = self._discovered["operations"][name]
        arguments = _remove_nulls(arguments) if self.remove_nulls else arguments
        url, body = self._build_url(operation, arguments), arguments.get("RequestBody")
        headers = {"Content-Type": operation.media_type, **self.headers}
        if self.custom_code:
            body_option = {} if body is None else {"body": to_json_text(body)}
            options = {"method": operation.method, "headers": {"Content-Type": "application/json", **self.headers}}
            variables = {**arguments, "url": url, "options": options | body_option}
            return await run_code(ctx, self, self.custom_code, variables, state=ctx.state)
        body_keyword = "json" if "json" in operation.media_type else "form" if isinstance(body, dict) else "body"
        content: dict[str, Any] = {body_keyword: body}
        with report_errors_to_model():
            response = await self.http.request(operation.method, url, headers=headers, **content)
            response.raise_for_status()
        return response.text

    def _build_url(self, operation: Operation, arguments: dict[str, Any]) -> str:
        values = arguments.get("PathParameters", {})
        path = re.sub(
            r"\{([^{}]+)\}", lambda name: encode_path_segment(join_values(values.get(name[1]))), operation.path
        )
        query_items = arguments.get("QueryParameters", {}).items()
        query = urlencode(
            [(key, to_text(value)) for item in query_items for key, value in operation.serialize_query(*item)]
        )
        return f"{self._discovered['server']}/{path.lstrip('/')}{query and '?'}{query}"


def _remove_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: _remove_nulls(item) for name, item in value.items() if item is not None}

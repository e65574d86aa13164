"""OpenAPI schemas for the bodies that routes parse and serialize manually."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

_ERROR_SCHEMA = {
    "type": "object",
    "required": ["message"],
    "properties": {"message": {"type": "string", "description": "The cause, and the next step."}},
}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {"application/json": {"schema": _ERROR_SCHEMA}}}
    for status, description in (("4XX", "The request was refused."), ("5XX", "The flow is broken, or its run failed."))
}
STREAM_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": {"type": "string"}}}}
}
_FILE_PROPERTIES = {"files": {"type": "array", "items": {"type": "string", "format": "binary"}}}


def describe_request_body(model: type[BaseModel] | None, example: Any = None, *, files: bool = False) -> dict[str, Any]:
    """Return a route's `openapi_extra` for the body `model`. If `files` is true, also describe a multipart form."""
    schema = model.model_json_schema() if model else {"properties": {}}
    schema = _resolve_references(schema, schema.pop("$defs", {}))
    content = {"application/json": {"schema": schema} | ({"example": example} if example else {})} if model else {}
    if files:
        text_properties = {name: {"type": "string"} for name in ("question", "chatId") if name in schema["properties"]}
        content["multipart/form-data"] = {
            "schema": {"type": "object", "properties": _FILE_PROPERTIES | text_properties}
        }
    return {"requestBody": {"content": content}}


def _resolve_references(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_resolve_references(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _resolve_references(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _resolve_references(value, definitions) for key, value in schema.items()}


def add_security_scheme(app: FastAPI) -> None:
    """Declare bearer authentication in the OpenAPI document, without adding a dependency to each request."""
    build_default_document = app.openapi

    def build_document() -> dict[str, Any]:
        document = build_default_document()
        document.setdefault("components", {})["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{}, {"key": []}]
        return document

    app.openapi = build_document  # type: ignore[method-assign]

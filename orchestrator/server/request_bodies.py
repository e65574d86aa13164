"""Request body parsing. Bodies are read after authorization, so an unauthorized upload is never parsed."""

import base64
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import BaseModel

from orchestrator.apis.flowise.prediction import PredictionRequest
from orchestrator.core.config.limits import Limits, create_size_error
from orchestrator.core.config.settings import Settings
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.json_codec import decode_strict_json
from orchestrator.engine.requests import validate_request_model

_MAX_NESTING_DEPTH = 64
_COLLECTION_FIELDS = {"history", "messages", "content", "uploads", "variables", "vars", "overrideConfig", "overrides"}
_JSON_START = re.compile(r"\s*+[\[{]")
_URL_ENCODED = re.compile(rb"(?:\w++=[^&]*+&?)++")


@dataclass(frozen=True)
class UploadedFile:
    name: str
    mime: str
    content: bytes

    @property
    def data_url(self) -> str:
        return f"data:{self.mime};base64,{base64.b64encode(self.content).decode()}"


def has_content_type(http_request: Request, media_type: str) -> bool:
    return http_request.headers.get("content-type", "").lower().startswith(media_type)


def _is_multipart(http_request: Request) -> bool:
    return has_content_type(http_request, "multipart/form-data")


def _get_limits(http_request: Request) -> Limits:
    settings: Settings = http_request.app.state.settings
    return settings.limits


async def read_body(http_request: Request) -> tuple[dict[str, Any], list[UploadedFile]]:
    """Return the fields and files of a JSON, URL-encoded or multipart body.

    The limits `request_values` and `request_items` apply.
    """
    limits = _get_limits(http_request)
    fields, files = (
        await _read_multipart(http_request)
        if _is_multipart(http_request)
        else (_parse_body(await http_request.body(), limits), [])
    )
    _check_item_count(_count_items(fields), limits)
    _check_nesting_depth([fields])
    # Fields such as `history` may be JSON text, and a flow may parse `question`.
    json_texts = (text for text in fields.values() if isinstance(text, str) and _JSON_START.match(text))
    _check_value_count(sum(_count_values(text.encode(errors="replace"), limits) for text in json_texts), limits)
    return fields, files


async def read_model[M: BaseModel](http_request: Request, model: type[M]) -> M:
    """Return the fields of the body as `model`, ignoring any files."""
    fields, _ = await read_body(http_request)
    return validate_request_model(model, fields)


async def read_webhook_body(http_request: Request) -> Any:
    """Return the JSON value or the form fields of a webhook's body. GitHub's forms have their JSON in `payload`."""
    raw, limits = await http_request.body(), _get_limits(http_request)
    is_form = has_content_type(http_request, "application/x-www-form-urlencoded")
    if is_form and not raw.startswith((b"{", b"[")):  # `curl -d` labels JSON as URL-encoded.
        fields = _parse_form(raw, limits)
        if not _JSON_START.match(fields.get("payload", "")):
            return fields
        raw = fields["payload"].encode()
    _check_value_count(_count_values(raw, limits), limits)
    body = _parse_json(raw)
    _check_nesting_depth([body])
    return body


def _parse_form(raw: bytes, limits: Limits) -> dict[str, str]:
    _check_value_count(raw.count(b"&") + raw.count(b"%"), limits)  # An escape costs as much as a JSON value.
    return dict(parse_qsl(raw.decode(errors="replace")))


def _parse_body(raw: bytes, limits: Limits) -> dict[str, Any]:
    # Content-Type is unreliable, because `curl -d` labels JSON as URL-encoded.
    if _URL_ENCODED.fullmatch(raw):
        return _parse_form(raw, limits)
    _check_value_count(_count_values(raw, limits), limits)
    return _parse_json_object(raw)


async def _read_multipart(http_request: Request) -> tuple[dict[str, Any], list[UploadedFile]]:
    fields: dict[str, Any] = {}
    files = []
    async with http_request.form(max_part_size=2**40) as form:  # The middleware already limits the body size.
        for key, part in form.multi_items():
            if isinstance(part, str):
                fields[key] = part
            else:
                mime = part.content_type or "application/octet-stream"
                files.append(UploadedFile(part.filename or key, mime, await part.read()))
    return fields, files


async def read_prediction[P: PredictionRequest](http_request: Request, model: type[P]) -> tuple[P, list[UploadedFile]]:
    fields, files = await read_body(http_request)
    body = validate_request_model(model, fields)
    if _is_multipart(http_request):  # A form cannot nest, so its unknown fields are the overrides.
        known_names = {field.alias for field in model.model_fields.values()}
        extra_fields = {
            name: try_parse_json_container(text) if text[:1] in ("{", "[") else text
            for name, text in fields.items()
            if name not in known_names
        }
        body = body.model_copy(update={"override_config": extra_fields | body.override_config})
    decoded = {"history": body.history, "uploads": body.uploads, "variables": body.variables}
    _check_item_count(_count_items(decoded | {"overrideConfig": body.override_config}), _get_limits(http_request))
    _check_nesting_depth([body.form, body.override_config])
    return body, files


def _count_values(json_text: bytes, limits: Limits) -> int:
    """Count the values in `json_text` without parsing it. A result above `request_values` may be inexact."""
    max_quotes = 4 * limits.request_values  # A value and its key have at most four.
    segments = json_text.replace(rb"\\", b"").replace(rb"\"", b"").split(b'"', max_quotes)
    if len(segments) > max_quotes:
        return max_quotes
    return sum(map(b"".join(segments[::2]).count, (b",", b"[", b"{")))


def _count_items(fields: dict[str, Any], depth: int = 2) -> int:
    """Count the entries of the collections in `fields` whose entries are validated or reported one by one."""
    item_count = 0
    for name in _COLLECTION_FIELDS & fields.keys():
        if isinstance(collection := fields[name], dict | list):
            item_count += len(collection)
            if depth > 1:
                children = collection if isinstance(collection, list) else [collection]
                item_count += sum(_count_items(child, depth - 1) for child in children if isinstance(child, dict))
    return item_count


def _check_value_count(value_count: int, limits: Limits) -> None:
    if value_count > limits.request_values:
        raise create_size_error("request_values", f"The request has more than {limits.request_values:,} values.")


def _check_item_count(item_count: int, limits: Limits) -> None:
    if item_count > limits.request_items:
        raise create_size_error(
            "request_items",
            f"The request has more than {limits.request_items:,} messages, uploads, variables and overrides.",
        )


def _parse_json(raw: bytes) -> Any:
    try:
        return decode_strict_json(raw.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except ValueError as error:
        raise create_bad_request_error(f"The body is not JSON: {error}.", "Send a JSON object in UTF-8.") from None


def _parse_json_object(raw: bytes) -> dict[str, Any]:
    if not isinstance(body := _parse_json(raw), dict):
        raise create_bad_request_error(
            "The body is not a JSON object.", 'Send an object such as {"question": "Hello"}.'
        )
    return body


def _check_nesting_depth(values: list[Any]) -> None:
    level: list[Any] = [values]
    for _ in range(_MAX_NESTING_DEPTH):
        children = (
            item for container in level for item in (container.values() if isinstance(container, dict) else container)
        )
        if not (level := [item for item in children if isinstance(item, dict | list)]):
            return
    raise create_bad_request_error(
        f"The body is nested more than {_MAX_NESTING_DEPTH} levels deep.", "Send the nested value as a string."
    )


def create_bad_request_error(cause: str, fix: str) -> FlowError:
    return FlowError(cause, fix, code="bad-request")

"""Flowise's routes that read the definitions of flows, variables and tools."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi import Request as HttpRequest

from orchestrator.apis.flowise.flow_config import list_configurable_inputs
from orchestrator.core.config.redaction.redactor import MASK
from orchestrator.core.config.settings import EnvironmentVariable
from orchestrator.core.types.errors import FlowError
from orchestrator.core.types.javascript_values import to_text
from orchestrator.engine.export_file import ExportFile
from orchestrator.importing.secret_extraction import is_secret
from orchestrator.server.dependencies import CallerFlowsDependency, FlowAccess, FlowAccessDependency, ServerContext
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.filters import OptionalPage
from orchestrator.server.flow_records import get_flow_type, mask_secrets, read_flow_data, serialize_flow
from orchestrator.server.resources import Resource, find_resource, list_resources

router = APIRouter(tags=["Flowise"])


class FlowFilter(OptionalPage):
    type: str | None = None


@router.get("/chatflows")
async def list_chatflows(flows: CallerFlowsDependency, query: Annotated[FlowFilter, Query()]) -> Response:
    """List the flows that the caller may call. Only an operator gets their nodes' inputs."""
    matches = [access for access in flows if query.type in (None, get_flow_type(access.served.flow))]
    return JsonResponse(await query.build_response(matches, _serialize_for_caller))


@router.get("/chatflows/apikey/{key}")
async def list_key_chatflows(http_request: HttpRequest, key: str, keyonly: str | None = None) -> Response:
    """List the flows that `key` may call. With `keyonly`, omit the public flows."""
    context = ServerContext.from_request(http_request)
    flows = context.authorize_flows(http_request, context.authenticator.authenticate_token(key)[0])
    matches = [access for access in flows if keyonly is None or not access.served.settings.server.public]
    return JsonResponse([await _serialize_for_caller(access) for access in matches])


@router.get("/chatflows/{flow}")
async def get_chatflow(access: FlowAccessDependency) -> Response:
    access.caller.require_key()
    return JsonResponse(await _serialize_for_caller(access))


@router.get("/public-chatflows/{flow}")
async def get_public_chatflow(access: FlowAccessDependency) -> Response:
    """Return a flow. A `public` flow needs no key."""
    return JsonResponse(await _serialize_for_caller(access))


async def _serialize_for_caller(access: FlowAccess) -> dict[str, Any]:
    return serialize_flow(access.served, await read_flow_data(access.served) if access.caller.operator else None)


@router.get("/flow-config/{flow}")
async def get_flow_config(access: FlowAccessDependency) -> Response:
    """List the names and types of a Flowise flow's inputs. The `overrides` setting says which a request may set."""
    access.caller.require_key()
    flow_data = await read_flow_data(access.served)
    return JsonResponse(list_configurable_inputs(flow_data["nodes"] if flow_data else ()))


@router.get("/variables")
async def list_variables(flows: CallerFlowsDependency, page: Annotated[OptionalPage, Query()]) -> Response:
    """List the global variables. Only an operator gets values, and only those that are not secrets."""
    return JsonResponse(await page.build_response(list_resources(flows, "variables"), _serialize_variable))


async def _serialize_variable(variable: Resource) -> dict[str, Any]:
    is_runtime = isinstance(variable.binding, EnvironmentVariable)
    value = to_text(variable.binding) if variable.access.caller.operator and not is_runtime else ""
    return variable.serialize_common_fields() | {
        "name": variable.id,
        "value": MASK if is_secret(variable.id, value) else mask_secrets(variable.access.served.flow, value),
        "type": "runtime" if is_runtime else "static",
    }


@router.get("/tools")
async def list_tools(flows: CallerFlowsDependency, page: Annotated[OptionalPage, Query()]) -> Response:
    """List the custom tools. Only an operator gets their descriptions, schemas and code."""
    return JsonResponse(await page.build_response(list_resources(flows, "tools"), _serialize_tool))


@router.get("/tools/{tool}")
async def get_tool(flows: CallerFlowsDependency, tool: str) -> Response:
    return JsonResponse(await _serialize_tool(find_resource(flows, "tools", tool)))


async def _serialize_tool(tool: Resource) -> dict[str, Any]:
    definition = await asyncio.to_thread(_read_tool_definition, tool)
    visible = definition if tool.access.caller.operator else {}
    texts = {name: to_text(visible.get(name) or "") for name in ("description", "schema", "func", "color", "iconSrc")}
    name = to_text(definition.get("name") or tool.id)
    return tool.serialize_common_fields() | {"name": name, **mask_secrets(tool.access.served.flow, texts)}


def _read_tool_definition(tool: Resource) -> dict[str, Any]:
    """Return the tool as Flowise exported it, or an empty dictionary for a Python tool or an unreadable file."""
    definition, settings = tool.binding, tool.access.served.settings
    if isinstance(definition, str | Path) and str(definition).endswith(".json"):
        with suppress(FlowError):
            definition = ExportFile.from_path(settings.resolve_path(definition), settings.limits).document
    return definition if isinstance(definition, dict) else {}

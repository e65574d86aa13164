"""The variables, tools and document stores of the settings that a caller may list."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from orchestrator.core.types.javascript_values import to_text
from orchestrator.server.dependencies import FlowAccess
from orchestrator.server.encoding import format_timestamp
from orchestrator.server.errors import ApiError
from orchestrator.server.flow_records import WORKSPACE_ID

type ResourceTable = Literal["variables", "tools", "stores"]
_REFERENCE_PATTERNS = {"variables": r"\$vars\.{}\b", "tools": r'"{}\\*"', "stores": r'"{}(?:\\*"|:)'}
"""How the JSON of a flow's inputs, which may contain JSON text, names an entry. Agentflow V2 writes `id:name`."""


class Resource(NamedTuple):
    id: str
    binding: Any
    """The value in the settings."""
    access: FlowAccess
    """Access to a flow whose settings have the resource."""
    used_by: list[FlowAccess]

    def serialize_common_fields(self) -> dict[str, Any]:
        modified = format_timestamp(self.access.served.modified_at)
        return {"id": self.id, "createdDate": modified, "updatedDate": modified, "workspaceId": WORKSPACE_ID}


def list_resources(flows: Iterable[FlowAccess], table: ResourceTable) -> list[Resource]:
    """Return the entries of `table`. A key that is limited to some flows gets only those that these flows name."""
    resources: dict[str, Resource] = {}
    for access in flows:
        flow = access.served.flow
        bindings = getattr(flow.settings, table)
        inputs_text = to_text([dict(node.spec.inputs) for node in flow.info.nodes.values()]) if bindings else ""
        for resource_id, binding in bindings.items():
            is_used = re.search(_REFERENCE_PATTERNS[table].format(re.escape(resource_id)), inputs_text)
            if is_used or access.caller.flows is None:
                resource = resources.setdefault(resource_id, Resource(resource_id, binding, access, []))
                resource.used_by.extend([access] if is_used else [])
    return list(resources.values())


def find_resource(flows: Iterable[FlowAccess], table: ResourceTable, resource_id: str) -> Resource:
    for resource in list_resources(flows, table):
        if resource.id == resource_id:
            return resource
    fix = f"Use an id that is bound under [{table}] in the settings file."
    raise ApiError(404, f"The id {resource_id!r} does not exist. {fix}", code="not-found")

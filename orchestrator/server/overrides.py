"""Filters a request's overrides by the operator's `overrides` setting."""

from typing import Any

from orchestrator.core.types.request import Request
from orchestrator.server.flow_registry import ServedFlow


def filter_permitted_overrides(request: Request, served: ServedFlow) -> tuple[Request, list[str]]:
    """Return `request` without its forbidden overrides and variables, and a notice for each one removed."""
    allowed = served.settings.server.overrides
    if "*" in allowed or not (request.overrides or request.vars):
        return request, []
    rejected: list[str] = []
    variables, overrides = {}, {}
    for name, value in request.vars.items():
        # A variable that the settings define is not an input.
        is_input = served.flow.info.variables_are_inputs and name not in served.settings.variables
        if is_input or "vars" in allowed or f"vars.{name}" in allowed:
            variables[name] = value
        else:
            rejected.append(f"vars.{name}")
    for name, value in request.overrides.items():
        if name in allowed:
            overrides[name] = value
        elif values_by_node := _filter_permitted_nodes(name, value, served, rejected):
            overrides[name] = values_by_node
    fix = "Add its name to `overrides` under [server] in the settings file."
    notices = [f"The override {name} was ignored: it is not permitted. {fix}" for name in rejected]
    return request.model_copy(update={"vars": variables, "overrides": overrides}), notices


def _filter_permitted_nodes(name: str, value: Any, served: ServedFlow, rejected: list[str]) -> dict[str, Any]:
    nodes = served.flow.info.nodes
    entries = (entry.rpartition(".") for entry in served.settings.server.overrides)
    permitted_nodes = [node for node, _, entry_name in entries if entry_name == name and node in nodes]
    if isinstance(value, dict) and not nodes.keys().isdisjoint(value):
        rejected += [f"{node}.{name}" for node in value if node not in permitted_nodes]
        return {node: value[node] for node in permitted_nodes if node in value}
    if not permitted_nodes:
        rejected.append(name)
    return dict.fromkeys(permitted_nodes, value)

"""Calls to another Flowise flow, which `[subflows]` in the settings binds by its Flowise id."""

from collections.abc import Iterable
from typing import Any

from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import FlowError, LimitError
from orchestrator.core.types.request import Request
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Node


def get_subflow_requirements(node: Node, flow_id: str) -> Iterable[Need]:
    yield node.get_setting_requirement(
        "subflows", flow_id, "other-flow.json", met=flow_id in node.env.settings.subflows
    )


async def call_subflow(
    ctx: Context, flow_id: str, question: str, *, overrides: dict[str, Any], new_session: bool = False
) -> str:
    run, settings = ctx.run, ctx.run.env.settings
    if flow_id not in settings.subflows or run.env.call_flow is None:
        run.env.policy.tolerate_error(
            FlowError(f"The flow {flow_id} is not bound.", "Add it under [subflows] in the settings file."),
            run.add_notice,
            f'Stand-in for the flow {flow_id} in "{ctx.step.agent}"',
        )
        return f"[Dry run: a stand-in for the flow {flow_id}.]"
    if run.request.depth >= run.env.limits.nesting:
        raise LimitError.from_limit("nesting", f"Subflow calls are nested {run.env.limits.nesting} levels deep.")
    call_flow, inputs = run.env.call_flow, dict(overrides)
    request = Request(
        question=question,
        session=inputs.pop("sessionId", None) or (None if new_session else run.result.session),
        owner=run.request.owner,
        vars=inputs.pop("vars", {}),
        overrides=inputs,
        depth=run.request.depth + 1,
    )

    async def run_subflow(inner: Context) -> str:
        return (await call_flow(settings.resolve_path(settings.subflows[flow_id]), request, inner)).text

    return await ctx.run_once(str, run_subflow, request=(flow_id, question, overrides, new_session), durable=True)

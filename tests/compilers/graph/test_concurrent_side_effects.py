"""Tools of concurrent steps neither block each other nor run twice because another step has failed."""

import asyncio
import threading

import pytest
from langchain_core.messages import AIMessage

from orchestrator import RunError, Settings
from orchestrator.core.runtime.side_effects import BranchGroup, track_side_effect
from tests.support.durable import FLOWS, build_payment_rules, build_subflow_caller, load_flow
from tests.support.flowise import FlowiseBuilder, build_team

CONFIG = {"configurable": {"thread_id": "ada"}}


def build_clerks(*names):
    canvas = FlowiseBuilder()
    workers = [{"workerName": name, "tools": [canvas.add_node("customTool", selectedTool="pay")]} for name in names]
    return build_team(*workers, canvas=canvas)


def build_routing_rule(*names):
    return {"when": "[boss]", "unless": "Paid in full.", "data": {"reasoning": "", "next": names, "instructions": ""}}


class Payments:
    """A tool that is in progress when an agent fails for the first time."""

    def __init__(self):
        self.recipients = []
        self._has_started, self._has_failed = asyncio.Event(), asyncio.Event()

    async def pay(self, whom: str) -> str:
        """Send money."""
        self.recipients.append(whom)
        self._has_started.set()
        await self._has_failed.wait()
        for _ in range(200):  # LangGraph needs a few iterations of the event loop to cancel a step.
            await asyncio.sleep(0)
        return f"Receipt for {whom}"

    async def fail_once(self, messages):
        await self._has_started.wait()
        if not self._has_failed.is_set():
            self._has_failed.set()
            raise ValueError("The audit failed.")
        return [AIMessage("Audited.")]


def build_clerks_team():
    return build_clerks("Clerk", "Auditor")


def build_pipeline_with_subflow():
    builder = build_subflow_caller("payment")
    return builder.add_end(builder.add_agent("Auditor"))


@pytest.mark.parametrize("build_flow", [build_clerks_team, build_pipeline_with_subflow])
@pytest.mark.parametrize("uses_graph", [False, True])
def test_tool_in_progress_during_a_failure_is_not_repeated(model, build_flow, uses_graph):
    payments = Payments()
    load_flow(FLOWS["pipeline"], ":memory:", file="payment.json")
    settings = Settings(parallel_workers=True, tools={"pay": payments.pay}, subflows={"payment": "payment.json"})
    flow = load_flow(build_flow(), ":memory:", settings=settings, replace={"Auditor": payments.fail_once})
    model.set_rules(*build_payment_rules(build_routing_rule("clerk", "auditor")))

    with pytest.raises(RunError, match="The audit failed"):
        flow.compile().invoke({"messages": ["Pay"]}, CONFIG) if uses_graph else flow.run("Pay", session="ada")
    flow.resume(session="ada")

    assert payments.recipients == ["ada"]


async def test_no_side_effect_starts_between_a_failure_and_the_cancellation():
    group, effects = BranchGroup(), []

    async def raise_error():
        raise ValueError("The audit failed.")

    async def record_effect():
        async with track_side_effect():
            effects.append("payment")

    failed, late = (asyncio.create_task(group.run_branch(work())) for work in (raise_error, record_effect))
    await asyncio.gather(failed, return_exceptions=True)

    assert late.cancel()
    assert not effects


def test_synchronous_tools_are_not_limited_by_the_default_executor(model):
    names = [f"clerk{index}" for index in range(33)]
    barrier = threading.Barrier(len(names), timeout=60)

    def pay(whom: str) -> str:
        """Send money."""
        barrier.wait()
        return f"Receipt for {whom}"

    model.set_rules(*build_payment_rules(build_routing_rule(*names)))
    settings = Settings(parallel_workers=True, tools={"pay": pay}, on_tool_error="fail")

    result = load_flow(build_clerks(*names), ":memory:", settings=settings).run("Pay")

    assert sum(len(step.tools) for step in result.steps) == len(names)

"""Flows of every kind that call `pay`, a tool with a side effect, and then call the model again."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from orchestrator import Settings, load
from orchestrator.engine import sync
from orchestrator.storage.sessions import Session, list_flow_keys
from orchestrator.storage.turn_queries import list_recent_sessions
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder, create_custom_input
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, build_team

ROOT = str(Path(__file__).parents[2])
TOOLS = {"pay": "tests.support.durable:pay"}


def pay(whom: str) -> str:
    """Send money."""
    with Path("payments").open("a") as file:
        file.write(f"{whom}\n")
    return f"Receipt for {whom}"


def read_payments():
    return Path("payments").read_text().split() if Path("payments").exists() else []


def _build_chain():
    builder = FlowiseBuilder()
    tools = [builder.add_node("customTool", selectedTool="pay")]
    builder.add_node("toolAgent", model=builder.add_model(), memory=builder.add_node("bufferMemory"), tools=tools)
    return builder.to_export()


def _build_team():
    builder = FlowiseBuilder()
    return build_team(
        {"workerName": "Clerk", "tools": [builder.add_node("customTool", selectedTool="pay")]}, canvas=builder
    ).to_export()


def _build_sequential_flow(**clerk):
    builder = SequentialBuilder()
    tools = [builder.add_node("customTool", selectedTool="pay")]
    return builder.add_end(builder.add_agent("Clerk", builder.add_llm("Planner"), tools=tools, **clerk)).to_export()


def _build_agentflow():
    builder = AgentflowBuilder()
    builder.add_agent(
        "Clerk", builder.add_llm("Planner", builder.start), tools=[("customTool", {"selectedTool": "pay"})]
    )
    return builder.to_export()


def _build_workflow():
    builder = FastGPTBuilder()
    planner = builder.add_chat(builder.start, systemPrompt="[Planner]", isResponseAnswerText=False)
    whom = create_custom_input(value_type="string", toolDescription="Who is paid.")
    builder.attach_tool(builder.add_chat(planner, type_="tools"), builder.add_plugin_call("pay", id="pay", whom=whom))
    return builder.to_export()


FLOWS = {"chain": _build_chain(), "team": _build_team(), "pipeline": _build_sequential_flow()}
FLOWS |= {"agentflow": _build_agentflow(), "workflow": _build_workflow()}
APPROVAL = _build_sequential_flow(interrupt=True)


def build_subflow_caller(subflow):
    builder = SequentialBuilder()
    inputs = {"seqExecuteFlowName": "Call", "selectedFlow": subflow, "seqExecuteFlowInput": "userQuestion"}
    return builder.add_end(builder.add_node("seqExecuteFlow", sequentialNode=[builder.start], **inputs))


def build_payment_rules(*first, whom="ada", delay=0):
    """Return model rules that depend only on the conversation, so that a run can resume at any point."""
    script = [
        {
            "when": "[boss]",
            "unless": "Paid in full.",
            "data": {"reasoning": "Pay.", "next": "Clerk", "instructions": "Go."},
        },
        {"when": "[boss]", "data": {"reasoning": "Done.", "next": "FINISH", "instructions": "Paid in full."}},
        {"when": "[Planner]", "text": "The plan."},
        {"last": "Receipt for", "text": "Paid in full."},
        {"calls": [{"name": "pay", "args": {"whom": whom}}]},
    ]
    return [*first, *(rule | {"delay": delay} for rule in script)]


def load_flow(export, db, **options):
    """Write `export` to a file, which another process can also load, and load the flow from that file."""
    path = Path(options.pop("file", "flow.json"))
    path.write_text(json.dumps(export.to_export() if hasattr(export, "to_export") else export))
    return load(path, db=db, **{"settings": Settings(tools=TOOLS), **options})


def query_database(flow, query, *, write=False):
    async def run_query():
        return await (flow.get_database().write if write else flow.get_database().read)(query)

    return sync.run_sync(run_query())


def load_turns(flow, session):
    return query_database(flow, Session(flow.id, session).load_turns)


def list_sessions(backend):
    return list_recent_sessions(backend, list_flow_keys(backend), 0, 1_000_000)


def load_sessions(flow):
    return {info.session: info for info in query_database(flow, list_sessions)}


@contextmanager
def run_in_subprocess(db, code):
    """Run `code` in a subprocess in which `flow` is the flow that `load_flow` wrote. Kill the process on exit."""
    prelude = (
        f"import sys, orchestrator as o; flow = o.load('flow.json', db=sys.argv[1], settings=o.Settings(tools={TOOLS}))"
    )
    command = [sys.executable, "-c", f"{prelude}\n{code}", db]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": ROOT}, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()

"""Models, tools and code as an Agentflow V2 node holds them: in its own settings, saved by the rich-text editor."""

import json

import pytest

from orchestrator import Settings, check, load
from tests.support.agentflow import AgentflowBuilder, format_mention
from tests.support.vendor import call_tool


def test_request_tool_accepts_linked_url_and_header_variable(model, vendor):
    url, headers = f"{vendor.url}/my_events", f'<p>{{"X-Team": "{format_mention("$vars.team")}"}}</p>'
    flow = AgentflowBuilder()
    config = {"requestsGetUrl": f'<p><a href="{url}">{url}</a></p>', "requestsGetHeaders": headers}
    flow.add_agent("Planner", flow.start, tools=[("requestsGet", config)])
    vendor.set_responses("None today.")
    assert call_tool(model, flow.to_export(), "requests_get", {}, Settings(variables={"team": "a_b"})) == "None today."
    assert (vendor.requests[0].path, vendor.requests[0].headers["x-team"]) == ("/my_events", "a_b")


def test_check_reports_requirements_and_ignored_inputs_of_embedded_nodes():
    flow = AgentflowBuilder()
    config = {"mcpServerConfig": json.dumps({"command": "notes-mcp"}), "mcpActions": '["find"]'}
    model = {"Model": "chatHuggingFace", "ModelConfig": {"model": "small", "hfTopK": "4"}}
    flow.add_agent("Planner", flow.start, tools=[("customMCP", config)], **model)
    report = check(flow.to_export())
    assert {need.name for need in report.needs if not need.met} == {"HF_TOKEN", "allow_commands (notes-mcp)"}
    assert [(problem.code, problem.node) for problem in report.problems] == [("unhonoured", "agentAgentflow_0")]


@pytest.mark.slow
def test_function_mutates_state():
    flow = AgentflowBuilder(state={"city": "Rome", "visits": "0"})
    moved = flow.add_function("$flow.state.city = 'Oslo'; return 'moved'", flow.start, update={"visits": "1"})
    flow.add_reply("{{ $flow.state.city }} {{ $flow.state.visits }}", moved)
    assert load(flow.to_export(), db=":memory:").run("Go").text == "Oslo 1"


def test_tool_state_update_reaches_next_call_and_survives_pause(model):
    flow = AgentflowBuilder(state={"visits": "0"})
    agent = flow.add_agent("Counter", flow.start, guarded=[("customTool", {"selectedTool": "t1"})])
    flow.add_reply("{{ $flow.state.visits }}", agent)
    settings = Settings(tools={"t1": {"name": "count", "func": "$flow.state.visits += 'x'; return 'counted'"}})
    model.set_rules({"times": 2, "calls": [{"name": "count", "args": {}}]}, {"text": "Done."})
    loaded = load(flow.to_export(), db="memory.db", settings=settings)
    assert loaded.run("Go", session="ada").pending and loaded.resume("approve", session="ada").pending
    assert loaded.resume("approve", session="ada").text == "0xx"

"""Every tool is reachable under a distinct valid name, and the history stays valid for the provider."""

import json
import re

import pytest

from orchestrator import Settings, load
from tests.support.flowise import FlowiseBuilder, SequentialBuilder
from tests.support.vendor import VendorResponse, build_tool_agent

VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def load_agent(*names, agent_type="toolAgent"):
    """Load an agent with one tool per name. Each tool returns its index and its arguments."""
    canvas, schema = FlowiseBuilder(), [{"property": "city"}, {"property": "nights", "type": "number"}]
    tools = {
        f"tool-{index}": {"name": name, "schema": schema, "func": f"return [{index}, $city, $nights].join(' ').trim()"}
        for index, name in enumerate(names)
    }
    canvas.add_node(
        agent_type, model=canvas.add_model(), tools=[canvas.add_node("customTool", selectedTool=key) for key in tools]
    )
    return load(canvas.to_export(), settings=Settings(tools=tools))


def create_calls(*names):
    return {"times": 1, "calls": [{"name": name, "args": {}} for name in names]}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["get", "get", "get_2"], ["get", "get_3", "get_2"]),
        (["get order", "get_order"], ["get_order_2", "get_order"]),
        (["查询天气", "查询订单"], ["_", "tool_2"]),
        (["a" * 70, "a" * 71], ["a" * 64, "a" * 62 + "_2"]),
        (["Pay", "pay"], ["Pay", "pay"]),
    ],
)
def test_each_tool_is_reachable_under_distinct_name(model, names, expected):
    model.set_rules(create_calls(*expected), {"text": "Done."})
    result = load_agent(*names).run("Go")
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == expected
    assert [use.output for use in result.tools] == [str(index) for index in range(len(names))]


def test_original_name_reaches_its_tool(model):
    model.set_rules(create_calls("查询订单"), {"text": "Done."})
    assert [use.output for use in load_agent("查询天气", "查询订单").run("Go").tools] == ["1"]


@pytest.mark.parametrize("name", ["multi_tool_use.parallel", "删除", "x" * 100, "get.order"])
def test_unknown_name_runs_no_tool_and_leaves_valid_history(model, name):
    model.set_rules(create_calls(name), {"text": "Done."})
    assert load_agent("查询", "get_order").run("Go").tools == []
    *_, reply, result = model.requests[1]["messages"]
    assert VALID_NAME.fullmatch(reply["tool_calls"][0]["function"]["name"])
    assert "There is no tool" in result["content"]


@pytest.mark.parametrize("call_id", [None, "", "same"])
def test_missing_or_repeated_call_ids_are_made_distinct(model, call_id):
    def create_reply(*expressions):
        functions = [{"name": "calculator", "arguments": json.dumps({"input": text})} for text in expressions]
        calls = [{"id": call_id, "type": "function", "function": function} for function in functions]
        choice = {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
        return {"times": 1, "raw": json.dumps({"choices": [choice]})}

    canvas = SequentialBuilder()
    agent = canvas.add_llm("Counter", model=canvas.add_model())
    first = canvas.add_node("seqToolNode", toolNodeName="First", llmNode=agent, tools=[canvas.add_node("calculator")])
    agent = canvas.add_llm("Again", first)
    second = canvas.add_node("seqToolNode", toolNodeName="Second", llmNode=agent, tools=[canvas.add_node("calculator")])
    model.set_rules(create_reply("1+1", "2+2"), create_reply("3+3"), {"text": "Done."})

    load(canvas.add_end(canvas.add_llm("Writer", second)).to_export()).run("Go")

    messages = model.requests[-1]["messages"]
    call_ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    results = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
    assert [results[call_id] for call_id in call_ids] == ["2", "4", "6"]


def test_react_agent_parses_arguments_in_json_string(model):
    action = {"action": "Book", "action_input": json.dumps({"city": "Ghent", "nights": 3})}
    model.set_rules({"times": 1, "text": json.dumps(action)}, {"text": "Final Answer: Booked."})
    assert load_agent("book", agent_type="conversationalAgent").run("Go").tools[0].output == "0 Ghent 3"


def test_mcp_tool_is_usable_beside_schema_without_type(model, vendor):
    tools = [{"name": "get_sheet", "inputSchema": {"type": "object"}}, {"name": "get_user", "inputSchema": {}}]
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "a", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": "Sheet 1"}]},
    }

    def respond(request):
        if request.method != "POST" or "id" not in request.json:
            return VendorResponse("", 202 if request.method == "POST" else 405)
        result = results.get(request.json["method"])
        body = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        return {"jsonrpc": "2.0", "id": request.json["id"], **body}

    vendor.set_responses(respond)
    model.set_rules(create_calls("get_sheet"), {"text": "Done."})
    export = build_tool_agent("customMCP", mcpServerConfig={"url": f"{vendor.url}/mcp"}, mcpActions=["get_sheet"])
    assert load(export).run("Go").tools[0].output == "Sheet 1"

"""Nodes that refer to an external database, an OpenAI account or another flow."""

import json

import pytest

from orchestrator import FlowError, Settings, check, load
from tests.support.flowise import FlowiseBuilder, build_chat, get_request_text
from tests.support.vendor import build_tool_agent, call_tool


@pytest.mark.parametrize(
    ("type_", "inputs", "includes_first_turn"),
    [("MongoDBAtlasChatMemory", {"databaseName": "chats"}, True), ("RedisBackedChatMemory", {"windowSize": 2}, False)],
)
def test_external_memory_warns_and_uses_session_storage(model, type_, inputs, includes_first_turn):
    export = build_chat(type_, **inputs).to_export()
    assert [(problem.code, problem.fatal) for problem in check(export).problems] == [("unhonoured", False)]
    flow = load(export, db=":memory:")
    for question in ("First", "Second", "Third"):
        flow.run(question, session="ada")
    assert (
        "Second" in get_request_text(model.requests[-1])
        and ("First" in get_request_text(model.requests[-1])) == includes_first_turn
    )


def test_assistant_uses_model_and_instructions_from_settings(model):
    builder = FlowiseBuilder()
    builder.add_node("openAIAssistant", selectedAssistant="a1", tools=[builder.add_node("calculator")])
    with pytest.raises(FlowError, match=r'\[assistants\] "a1"'):
        load(builder.to_export(), db=":memory:").run("Hi")
    settings = Settings(assistants={"a1": {"model": "gpt-4.1", "instructions": "Be brief."}})
    model.set_rules({"text": "Hello."})
    flow = load(builder.to_export(), db=":memory:", settings=settings)
    for question in ("First", "Second"):
        flow.run(question, session="ada")
    assert (model.requests[-1]["model"], get_request_text(model.requests[-1])) == (
        "gpt-4.1",
        "Be brief.\nFirst\nHello.\nSecond",
    )


def test_chatflow_tool_calls_bound_subflow(model, tmp_path):
    builder = FlowiseBuilder()
    builder.add_node("customFunction", output="EndingNode", javascriptFunction="return $input.toUpperCase()")
    (tmp_path / "shout.json").write_text(json.dumps(builder.to_export()))
    export = build_tool_agent("ChatflowTool", selectedChatflow="f1", name="shout")
    assert call_tool(model, export, "shout", {"input": "hi"}, Settings(subflows={"f1": "shout.json"})) == "HI"

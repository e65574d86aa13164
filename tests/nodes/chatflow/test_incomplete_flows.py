"""Flows that were exported with incomplete inputs and can still run."""

from orchestrator import Settings, check, load
from tests.support.flowise import FlowiseBuilder, SequentialBuilder, get_request_text
from tests.support.vendor import build_tool_agent, call_tool


def list_problem_codes(export):
    return [(problem.code, problem.fatal) for problem in check(export).problems]


def test_start_tolerates_reference_to_deleted_state(model):
    builder = SequentialBuilder()
    builder.add_end(builder.add_llm("write"))
    builder.get_inputs(builder.start)["state"] = "{{seqState_0.data.instance}}"
    model.set_rules({"text": "Done."})
    assert list_problem_codes(builder.to_export()) == [("dangling", False)]
    assert load(builder.to_export(), db=":memory:").run("Go").text == "Done."


def test_an_empty_template_sends_the_question(model):
    builder = FlowiseBuilder()
    builder.add_node("llmChain", model=builder.add_model(), prompt=builder.add_node("promptTemplate", template=""))
    assert list_problem_codes(builder.to_export()) == [("missing-input", False)]
    load(builder.to_export(), db=":memory:").run("Why tides?")
    assert get_request_text(model.requests[0]) == "Why tides?"


def test_unselected_custom_tool_is_bound_by_node_id(model):
    export = build_tool_agent("customTool", selectedTool="")
    assert [need.name for need in check(export).needs if not need.met] == ["tools.customTool_0"]
    settings = Settings(tools={"customTool_0": {"name": "greet", "func": "return 'Hi'"}})
    assert call_tool(model, export, "greet", {}, settings) == "Hi"

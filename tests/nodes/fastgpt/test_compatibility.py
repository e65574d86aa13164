"""Tests of edge cases in which a flow's result depends on matching FastGPT's behavior."""

import json

import pytest

from orchestrator import RunError, check
from tests.support.fastgpt import FastGPTBuilder, FastGPTRef, create_custom_input, create_typed_input, get_variable_ref


@pytest.mark.parametrize(
    ("value", "pattern", "expected"),
    [(404, r"^4\d\d$", "IF"), ("admin", "/admin", "ELSE"), ("/a/", r"/a\/", "IF"), ("a", "//", "ELSE")],
)
def test_regex_converts_operand_and_strips_only_paired_slashes(value, pattern, expected):
    builder = FastGPTBuilder()
    builder.add_if_else(get_variable_ref("v"), "reg", pattern, builder.start)
    assert builder.load().run(vars={"v": value}).steps[-1].output == {"ifElseResult": expected}


def test_template_converts_output_to_declared_type():
    builder = FastGPTBuilder()
    node = builder.add_code("const main = () => ({n: '1.50', b: 0})", builder.start, outputs=["n", "b"])
    for output, value_type in zip(builder.nodes[-1]["outputs"], ("number", "boolean"), strict=True):
        output["valueType"] = value_type
    builder.add_answer(f"{node['n']} {node['b']}", node)
    assert builder.load().run().text == "1.5 false"


def build_referenced_selection():
    builder = FastGPTBuilder({"key": "sizes"})
    node = builder.add_node("userSelect", builder.start, userSelectOptions=[get_variable_ref("sizes")])
    builder.add_answer(node["selectResult"], node.select_handle("ref_default"))
    return builder.load()


def test_selection_options_resolve_from_reference():
    flow = build_referenced_selection()
    assert list(flow.run(session="s", vars={"sizes": [" S ", "", None, 42]}).pending.options) == ["S", "42"]
    assert flow.resume("42", session="s").text == "42"


def test_selection_without_referenced_options_raises_run_error():
    with pytest.raises(RunError, match="'userSelectOptions' resolves to no options"):
        build_referenced_selection().run(session="s")


def test_selection_follows_every_option_with_selected_value():
    builder = FastGPTBuilder()
    node = builder.add_node("userSelect", builder.start, userSelectOptions=[{"key": k, "value": "Go"} for k in "ab"])
    for key in "ab":
        builder.add_answer(key, node.select_handle(key))
    flow = builder.load()
    flow.run(session="s")
    assert flow.resume("Go", session="s").text == "a\nb"


def test_form_options_resolve_from_reference():
    builder = FastGPTBuilder({"key": "sizes", "defaultValue": ["S", "M"]})
    field = {"key": "size", "type": "select", "listInputType": "reference", "listReference": get_variable_ref("sizes")}
    builder.add_form("Size?", [field], builder.start)
    pending = builder.load().run(session="s").pending
    assert list(pending.fields[0].options) == ["S", "M"]
    assert [option["value"] for option in pending.details["inputForm"][0]["list"]] == ["S", "M"]


@pytest.mark.parametrize("loop_type", ["loop", "parallelRun"])
def test_loop_over_undefined_input_runs_no_rounds(loop_type):
    builder = FastGPTBuilder()
    retries = create_typed_input("many", "number")
    loop, start = builder.add_loop(
        get_variable_ref("unset"), builder.start, type_=loop_type, parallelRunMaxRetryTimes=retries
    )
    builder.close_loop(loop, "item", start)
    builder.add_answer(loop["loopArray" if loop_type == "loop" else "parallelSuccessResults"], loop)
    assert builder.load().run().text == "[]"


async def test_request_sends_empty_object_and_referenced_secret(site):
    builder = FastGPTBuilder()
    node = builder.add_http(
        site.url,
        builder.start,
        system_header_secret={"X-Key": {"ref": get_variable_ref("key")}, "X-Mode": {"value": "from-secret"}},
        system_httpHeader=[{"key": "X-Mode", "value": "from-row"}],
    )
    # The comparison runs inside the flow, because the result masks the secret.
    code = builder.add_code(
        "const main = ({echo}) => ({out: [echo.body, echo.headers['x-key'] == 'token-1234', echo.headers['x-mode']]})",
        node,
        echo=create_custom_input(node["httpRawResponse"]),
    )
    builder.add_answer(code["out"], code)
    result = await builder.load().arun(vars={"key": "token-1234"})
    assert json.loads(result.text) == ["{}", True, "from-row"]


async def test_raw_error_has_response_status(site):
    builder = FastGPTBuilder()
    node = builder.add_http(f"{site.url}/missing", builder.start, node={"catchError": True})
    builder.add_answer(node["system_httpRawError"], node.catch_handle)
    raw_error = json.loads((await builder.load().arun()).text)
    assert (raw_error["status"], set(raw_error)) == (404, {"message", "status", "data"})


@pytest.mark.parametrize(("history", "expected"), [(6, True), (0, False)])
def test_extraction_receives_previous_fields_only_with_history(model, history, expected):
    model.set_rules({"text": "{}"})
    builder = FastGPTBuilder()
    keys = [{"key": "city", "required": True, "defaultValue": "Oslo"}]
    builder.add_node(
        "contentExtract", builder.start, model="m", content=builder.question, extractKeys=keys, history=history
    )
    flow = builder.load()
    for question in "12":
        flow.run(question, session="s")
    assert ('{"city":"Oslo"}' in model.requests[-1]["messages"][0]["content"]) == expected


def test_chat_sends_quote_settings_and_reasoning_effort(model):
    model.set_rules({"text": "Ja."})
    builder = FastGPTBuilder()
    settings = {"replyLanguage": "German", "additionalRules": "Omit prices."}
    quotes = {"quoteQA": [{"q": "alpha"}], "aiChatQuoteSettings": settings}
    builder.add_chat(builder.start, model="o3-mini", aiChatReasoningEffort="low", **quotes)
    builder.load().run("Why?")
    assert model.requests[-1]["messages"][0]["content"].endswith("German\nOmit prices.")
    assert model.requests[-1]["reasoning_effort"] == "low"


def test_model_id_without_model_name_is_reported():
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, model=None, modelId="68ad85a7")
    assert any("'modelId'" in problem.cause for problem in check(builder.to_export()).problems)


def test_plugin_receives_caller_history(model, tmp_path):
    model.set_rules({"text": "Yes."})
    plugin = FastGPTBuilder(start="pluginInput")
    plugin.add_chat(plugin.start, userChatInput="Summarize.")
    (path := tmp_path / "plugin.json").write_text(json.dumps(plugin.to_export()))
    builder = FastGPTBuilder()
    builder.add_plugin_call("child", builder.start)
    flow = builder.load(subflows={"child": path})
    for question in "12":
        flow.run(question, session="s")
    assert [message["content"] for message in model.requests[-1]["messages"]] == ["1", "Yes.", "Summarize."]


@pytest.mark.parametrize(("history", "expected"), [(6, True), (0, False)])
def test_classifier_receives_previous_class_only_with_history(model, history, expected):
    model.set_rules({"text": "a"})
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, type_="classifyQuestion", agents=[{"key": "a", "value": "Sales"}], history=history)
    flow = builder.load()
    for question in "12":
        flow.run(question, session="s")
    assert ("previous message" in model.requests[-1]["messages"][0]["content"]) == expected


def build_tool_flow(model):
    model.set_rules({"times": 1, "calls": [{"name": "tool", "args": {"unit": None}}]}, {"text": "Done."})
    builder = FastGPTBuilder()
    caller = builder.add_chat(builder.start, type_="tools")
    tool = builder.add_node("toolParams", id="tool", unit=create_custom_input("kg", "string", toolDescription="Unit"))
    builder.attach_tool(caller, tool)
    return builder, tool


def get_tool_result(model):
    return model.requests[-1]["messages"][-1]["content"]


def test_text_editor_supplies_tool_result_and_null_argument_keeps_input_value(model):
    builder, tool = build_tool_flow(model)
    builder.add_code("const main = () => null", builder.add_text(f"5 {tool['unit']}", tool))
    builder.load().run("Hi")
    assert get_tool_result(model) == "5 kg"


def test_loops_supply_tool_result(model):
    builder, tool = build_tool_flow(model)
    loop, start = builder.add_loop([7], tool, type_="parallelRun")
    builder.close_loop(loop, start["loopStartInput"], start)
    builder.load().run("Hi")
    assert json.loads(get_tool_result(model)) == [{"success": True, "message": "", "data": 7}]

    builder, tool = build_tool_flow(model)
    last_item = create_custom_input(FastGPTRef("loopRunStart1", "currentItem"))
    loop, _ = builder.add_loop([7], tool, type_="loopRun", last=last_item)
    builder.close_loop(loop)
    builder.load().run("Hi")
    assert json.loads(get_tool_result(model)) == {"last": 7}


def test_selection_supplies_tool_result(model):
    builder, tool = build_tool_flow(model)
    builder.add_user_select("Sure?", ["Yes"], tool)
    flow = builder.load()
    flow.run("Hi", session="s")
    flow.resume("Yes", session="s")
    assert get_tool_result(model) == "Yes"


def test_form_supplies_tool_result_without_passwords(model):
    builder, tool = build_tool_flow(model)
    builder.add_form("Who?", [{"key": "name"}, {"key": "pin", "type": "password"}], tool)
    flow = builder.load()
    flow.run("Hi", session="s")
    flow.resume({"name": "Ada", "pin": "123"}, session="s")
    assert json.loads(get_tool_result(model)) == {"name": "Ada"}

import asyncio
import base64
import json
import re

import pytest

from orchestrator import FlowError, LimitError, Limits, RunError, Settings, check, load
from tests.support.flowise import (
    FlowiseBuilder,
    SequentialBuilder,
    build_chat,
    build_routing_rules,
    build_team,
    get_request_text,
)


def build_llm_chain(template="{q}", canvas=None, **inputs):
    canvas = canvas or FlowiseBuilder()
    canvas.add_node(
        "llmChain", model=canvas.add_model(), prompt=canvas.add_node("promptTemplate", template=template), **inputs
    )
    return canvas


def build_agent(type_="toolAgent", tool="calculator", tool_inputs=None, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node(
        type_, label="Agent", model=canvas.add_model(), tools=[canvas.add_node(tool, **tool_inputs or {})], **inputs
    )
    return canvas


def build_sequential_flow():
    canvas = SequentialBuilder(memory=False)
    return canvas.add_end(canvas.add_llm("Only"))


@pytest.mark.parametrize(
    "canvas",
    [build_chat(), build_llm_chain(), build_agent(), build_team("Writer", memory=False), build_sequential_flow()],
)
def test_request_history_reaches_the_model_in_every_flow_kind(model, canvas):
    model.set_rules(*build_routing_rules())
    history = [{"role": "userMessage", "content": "earlier"}, {"role": "assistant", "content": "reply"}]
    load(canvas.to_export()).run("now", history=history)
    assert re.findall("earlier|reply|now$", get_request_text(model.requests[0]), re.MULTILINE) == [
        "earlier",
        "reply",
        "now",
    ]


@pytest.mark.parametrize(("k", "seen"), [(0, "4"), ("2", "2 3 4"), (9, "0 1 2 3 4")])
def test_window_memory_shows_exactly_the_last_exchanges(model, k, seen):
    flow = load(build_chat("bufferWindowMemory", k=k).to_export())
    for turn in range(5):
        flow.run(f"q{turn}", session="s")
    assert re.findall(r"q(\d)", get_request_text(model.requests[-1])) == seen.split()


def test_memory_node_names_the_session_when_the_caller_does_not(model):
    flow = load(build_chat(sessionId="fixed").to_export())
    flow.run("first")
    assert flow.run("second").session == "fixed"
    flow.run("third", session="other")
    assert ["first" in get_request_text(request) for request in model.requests] == [True, True, False]


def build_summary_flow(type_, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node(
        "conversationChain", model=canvas.add_model(), memory=canvas.add_node(type_, model=canvas.add_model(), **inputs)
    )
    return load(canvas.to_export())


def test_summary_memory_summarises_each_turn_once(model):
    flow = build_summary_flow("conversationSummaryMemory")
    model.set_rules({"when": "Summary so far", "text": "THE GIST"})
    for turn in range(3):
        flow.run(f"q{turn}", session="s")
    assert [re.findall(r"THE GIST|q\d", get_request_text(request)) for request in model.requests] == [
        ["q0"],
        ["q0"],
        ["THE GIST", "q1"],
        ["THE GIST", "q1"],
        ["THE GIST", "q2"],
    ]


def test_summary_buffer_memory_keeps_recent_turns_verbatim(model):
    flow = build_summary_flow("conversationSummaryBufferMemory", maxTokenLimit=7)
    model.set_rules({"when": "Summary so far", "text": "THE GIST"})
    for turn in range(4):
        flow.run(f"q{turn}", session="s")
    assert re.findall(r"THE GIST|q\d", get_request_text(model.requests[-1])) == ["THE GIST", "q2", "q3"]


@pytest.mark.slow
async def test_concurrent_sessions_are_isolated(model):
    canvas = SequentialBuilder(state={"stateMemoryUI": [{"key": "seen", "type": "Append"}]})
    step = canvas.add_llm("Only", updateStateMemoryUI=[{"key": "seen", "value": "$vars.who"}])
    flow = load(canvas.add_end(step).to_export())
    model.set_rules({"delay": 0.01, "text": "ok"})
    for _ in range(2):
        results = await asyncio.gather(*(flow.arun(f"<{n}>", session=str(n), vars={"who": n}) for n in range(20)))
    assert [result.state["seen"] for result in results] == [[n, n] for n in range(20)]
    assert all(len(set(re.findall(r"<\d+>", get_request_text(request)))) == 1 for request in model.requests)


def test_two_unfilled_variables_are_an_error(model):
    with pytest.raises(FlowError, match=r"promptTemplate_0.*\{a\}, \{b\}"):
        load(build_llm_chain("{a} {b}").to_export()).run("hi")


def test_uploads_reach_the_model_and_the_memory(model):
    picture = "data:image/png;base64," + base64.b64encode(b"png").decode()
    uploads = [
        {"type": "file", "mime": "image/png", "data": picture},
        {"type": "file:full", "name": "a.txt", "data": "rope"},
    ]
    flow = load(build_chat().to_export())
    flow.run("Look", session="s", uploads=uploads)
    flow.run("Again", session="s")
    assert model.requests[0]["messages"][-1]["content"] == [
        {"type": "text", "text": "<doc name='a.txt'>rope</doc>\n\n\n\nLook"},
        {"type": "image_url", "image_url": {"url": picture}},
    ]
    assert model.requests[1]["messages"][1] == model.requests[0]["messages"][-1]


def test_uploads_past_the_limit_are_refused(model):
    flow = load(build_chat().to_export(), settings=Settings(limits=Limits(upload_mb=0.001)))
    with pytest.raises(FlowError, match="upload_mb"):
        flow.run("hi", uploads=[{"type": "file:full", "data": "x" * 2000}])


def test_post_processing_rewrites_the_answer_and_what_is_remembered(model):
    flow = load(build_chat().to_export(), settings=Settings(post_processing="return $flow.rawOutput.toUpperCase()"))
    model.set_rules({"text": "quiet words"})
    events = list(flow.stream("hi", session="s"))
    flow.run("again", session="s")
    assert events[-1].result.text == model.requests[1]["messages"][2]["content"] == "QUIET WORDS"
    assert {event.part for event in events if event.type == "token"} == {"aside"}


def test_moderated_question_is_not_persisted(model):
    canvas = FlowiseBuilder()
    deny = canvas.add_node("inputModerationSimple", denyList="forbidden", moderationErrorMessage="No.")
    canvas.add_node(
        "conversationChain", model=canvas.add_model(), memory=canvas.add_node("bufferMemory"), inputModeration=[deny]
    )
    flow = load(canvas.to_export())
    assert flow.run("Forbidden things", session="s").text == "No."
    flow.run("Do as I said", session="s")
    assert "Forbidden" not in get_request_text(model.requests[0])


@pytest.mark.parametrize("autofix", [True, False])
def test_parser_retries_only_with_autofix(model, autofix):
    canvas = FlowiseBuilder()
    parser = canvas.add_node(
        "structuredOutputParser", autofixParser=autofix, jsonStructure=[{"property": "n", "type": "number"}]
    )
    flow = load(build_llm_chain(canvas=canvas, outputParser=parser).to_export())
    model.set_rules({"times": 1, "text": '{"n": "two"}'}, {"text": 'Here:\n```json\n{"n": 2}\n```'})
    if autofix:
        assert flow.run("hi").json == {"n": 2}
    else:
        with pytest.raises(RunError, match="'two' is not of type 'number'"):
            flow.run("hi")


def test_list_parser_returns_a_list(model):
    canvas = FlowiseBuilder()
    model.set_rules({"text": "oak, ash ,elm\n"})
    assert load(build_llm_chain(canvas=canvas, outputParser=canvas.add_node("csvOutputParser")).to_export()).run(
        "hi"
    ).json == [
        "oak",
        "ash",
        "elm",
    ]


def test_agent_with_tool_call_emits_one_end_event_after_its_last_token(model):
    model.set_rules({"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, {"text": "It is 42."})
    types = [event.type for event in load(build_agent().to_export()).stream("Sum") if event.type != "usage"]
    assert types == ["step_started", "tool_call", "tool_result", "token", "token", "token", "step_ended", "done"]


@pytest.mark.parametrize(
    ("call", "tool_output"),
    [
        ({"name": "abacus", "args": {}}, "There is no tool abacus. The tools are: calculator."),
        ({"name": "calculator", "args": {"sum": 1}}, "'input' is a required property"),
        ({"name": "calculator", "args": '{"input": "1+'}, "not valid JSON"),
    ],
)
def test_malformed_tool_call_is_explained_to_the_model(model, call, tool_output):
    model.set_rules({"times": 1, "calls": [call]}, {"text": "Sorry."})
    assert load(build_agent().to_export()).run("Sum").text == "Sorry."
    assert tool_output in model.requests[1]["messages"][-1]["content"]


def test_agent_that_keeps_calling_tools_fails_at_the_tool_rounds_limit(model):
    model.set_rules({"calls": [{"name": "calculator", "args": {"input": "1"}}]})
    with pytest.raises(LimitError, match=r'"Agent".*3 rounds.*tool_rounds'):
        load(build_agent().to_export(), settings=Settings(limits=Limits(tool_rounds=3))).run("Sum")


@pytest.mark.parametrize(
    ("act", "finish"),
    [
        ('Thought: sums\nAction: calculator\nAction Input: {"input": "6*7"}', "Thought: ok\nFinal Answer: 42."),
        ("Action: calculator\nAction Input: 6*7\nObservation: 41", "42."),
        (
            '```json\n{"action": "calculator", "action_input": "6*7"}\n```',
            '{"action": "Final Answer", "action_input": "42."}',
        ),
    ],
)
def test_react_agent_parses_tool_calls_from_text(model, act, finish):
    model.set_rules({"last": "Observation: 42", "text": finish}, {"text": act})
    result = load(build_agent("reactAgentChat").to_export()).run("Sum")
    assert (result.text, [use.output for use in result.tools]) == ("42.", ["42"])
    assert result.tools[0].input == ({"input": "6*7"} if '"input"' in act else "6*7")
    assert not any("tools" in request for request in model.requests)


def test_chain_tool_gives_its_input_to_the_unfilled_variable(model):
    canvas = FlowiseBuilder()
    inner = canvas.add_node(
        "llmChain", model=canvas.add_model(), prompt=canvas.add_node("promptTemplate", template="Rhyme {word}")
    )
    tool = canvas.add_node("chainTool", name="rhyme", baseChain=inner, returnDirect=True)
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=[tool])
    model.set_rules({"when": "Rhyme moon", "text": "spoon"}, {"calls": [{"name": "rhyme", "args": {"input": "moon"}}]})
    assert load(canvas.to_export()).run("hi").text == "spoon"


def build_custom_tool(tmp_path, code):
    schema = [{"property": "city", "type": "string", "required": True}, {"property": "unit", "type": "string"}]
    (tmp_path / "tool.json").write_text(json.dumps({"name": "weather", "schema": json.dumps(schema), "func": code}))
    return build_agent(tool="customTool", tool_inputs={"selectedTool": "id-1"}).to_export(), Settings(
        tools={"id-1": "tool.json"}
    )


def test_omitted_optional_argument_is_defined_in_custom_tool(model, tmp_path):
    export, settings = build_custom_tool(tmp_path, "return `${$city} in ${$unit || 'C'} for ${$flow.sessionId}`")
    model.set_rules({"times": 1, "calls": [{"name": "weather", "args": {"city": "Oslo"}}]})
    assert load(export, settings=settings).run("hi", session="ada").tools[0].output == "Oslo in C for ada"


def test_node_fetch_works_with_no_set_up(model, tmp_path):
    address = model.url.removesuffix("/v1")
    export, settings = build_custom_tool(tmp_path, f"return (await require('node-fetch')('{address}/nothing')).status")
    model.set_rules({"times": 1, "calls": [{"name": "weather", "args": {"city": "Oslo"}}]})
    assert load(export, settings=settings).run("hi").tools[0].output == "404"


def test_address_that_the_model_chose_cannot_be_private_unless_it_is_allowed(model, tmp_path):
    export, settings = build_custom_tool(tmp_path, "return (await fetch($city)).status")
    call = {"times": 1, "calls": [{"name": "weather", "args": {"city": f"{model.url}/nothing"}}]}
    model.set_rules(call)
    with pytest.raises(RunError, match="allow_hosts"):
        load(export, settings=settings).run("hi")
    model.set_rules(call)
    allowing = settings.model_copy(update={"allow_hosts": ["127.0.0.1"]})
    assert load(export, settings=allowing).run("hi").tools[0].output == "404"


def test_check_names_a_module_that_is_not_available_and_a_tool_that_is_not_bound(tmp_path):
    export, settings = build_custom_tool(tmp_path, "const pg = require('pg'), fetch = require('node-fetch')")
    assert [need.name for need in check(export, settings=settings).needs if need.kind == "module"] == ["pg"]
    assert any('"id-1" = ' in need.fix and not need.met for need in check(export).needs)

import json

import pytest
from langchain_core.language_models import FakeListChatModel

from orchestrator import Settings, check, load
from tests.support.agentflow import AgentflowBuilder, build_rows, get_request_messages


def build_llm_flow(start=None, **inputs):
    flow = AgentflowBuilder(**start or {})
    flow.add_llm("a", flow.start, **inputs)
    return flow.to_export()


def get_third_prompt(model, export):
    model.set_rules({"when": "Write a brief summary", "text": "Sum"}, {"text": "A"})
    flow = load(export)
    for question in ("Q1", "Q2", "Q3"):
        flow.run(question, session="ada")
    return [text for _, text in get_request_messages(model.requests[-1])[1:]]


SUMMARY = "A summary of the conversation so far: Sum"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({}, ["Q1", "A", "Q2", "A", "Q3"]),
        ({"UserMessage": "Now {{question}}"}, ["Q1", "A", "Q2", "A", "Q3", "Now Q3"]),
        ({"start": {"startEphemeralMemory": True}}, ["Q3"]),
        ({"EnableMemory": False}, ["Q3"]),
        ({"EnableMemory": "", "user": "Mine"}, ["Mine"]),
        ({"MemoryType": "windowSize", "MemoryWindowSize": "2"}, ["A", "Q2", "A", "Q3"]),
        ({"MemoryType": "windowSize", "MemoryWindowSize": 0}, ["Q1", "A", "Q2", "A", "Q3"]),
        ({"MemoryType": "conversationSummary"}, [SUMMARY, "Q3"]),
        ({"MemoryType": "conversationSummaryBuffer", "MemoryMaxTokenLimit": "1"}, [SUMMARY, "A", "Q3"]),
        ({"MemoryType": "conversationSummaryBuffer"}, ["Q1", "A", "Q2", "A", "Q3"]),
    ],
)
def test_memory_type_selects_history_messages(model, inputs, expected):
    assert get_third_prompt(model, build_llm_flow(**inputs)) == expected


@pytest.mark.parametrize("memory", [True, False])
def test_request_history_is_sent_to_model(model, memory):
    load(build_llm_flow(EnableMemory=memory)).run("Q", history=[{"role": "apiMessage", "content": "Before"}])
    assert get_request_messages(model.requests[0]) == [("system", "[a]"), ("assistant", "Before"), ("user", "Q")]


def test_reply_is_appended_with_provider_safe_name(model):
    flow = AgentflowBuilder()
    flow.add_llm("c", flow.add_llm("b", flow.add_llm("Rédacteur (1)", flow.start), ReturnResponseAs="assistantMessage"))
    load(flow.to_export()).run("Q")
    authors = [(message["role"], message.get("name")) for message in model.requests[-1]["messages"][1:]]
    assert authors == [("user", None), ("user", "redacteur_1"), ("assistant", "b")]


def test_structured_output_describes_nested_items_and_fills_the_state(model):
    shape = {"name": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}, "optional": True}}
    fields = [{"key": "trees", "type": "jsonArray", "jsonSchema": json.dumps(shape), "description": "Of {{question}}"}]
    model.set_rules({"data": {"trees": [{"name": "ash"}]}})
    result = load(
        build_llm_flow(StructuredOutput=fields, UpdateState=build_rows(first="{{ output.trees[0].name }}"))
    ).run("Kent")
    assert (result.state, json.loads(result.text)) == ({"first": "ash"}, {"trees": [{"name": "ash"}]})
    assert model.requests[0]["tools"][0]["function"]["parameters"]["properties"]["trees"] == {
        "type": "array",
        "description": "Of Kent",
        "items": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}},
            "required": ["name"],
        },
    }


def test_placeholder_in_a_models_settings_is_filled_for_each_run(model):
    flow = load(build_llm_flow(ModelConfig={"modelName": "{{ $vars.model }}"}))
    for name in ("one", "two"):
        flow.run("Q", vars={"model": name})
    assert [request["model"] for request in model.requests] == ["one", "two"]


def test_model_can_be_replaced_by_the_nodes_label():
    assert load(build_llm_flow(), replace={"a": FakeListChatModel(responses=["Mine"])}).run("Q").text == "Mine"


def test_check_reports_unknown_model_and_required_key():
    (problem,) = check(build_llm_flow(Model="chatNowhere")).problems
    assert (problem.node, problem.code) == ("llmAgentflow_0", "unknown-node")
    assert [(need.name, need.label) for need in check(build_llm_flow()).needs] == [("OPENAI_API_KEY", "a")]


def test_secret_in_a_prompt_is_not_in_the_steps_input(model, monkeypatch):
    monkeypatch.setenv("PASS", "a-long-secret-value")
    settings = Settings(variables={"pass": {"env": "PASS"}})
    result = load(build_llm_flow(system="Use {{$vars.pass}}"), settings=settings).run("Q")
    assert result.steps[1].input["messages"] == [
        {"role": "system", "content": "Use [secret]"},
        {"role": "user", "content": "Q"},
    ]


def test_structured_content_field_becomes_node_content(model):
    model.set_rules({"data": {"title": "Oak", "content": "It is tall."}})
    export = build_llm_flow(
        StructuredOutput=[{"key": "title"}, {"key": "content"}], UpdateState=build_rows(t="{{output.title}}")
    )
    result = load(export).run("Q")
    assert (result.text, result.state) == ("It is tall.", {"t": "Oak"})

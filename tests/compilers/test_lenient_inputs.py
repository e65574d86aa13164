"""Inputs and replies that are not strictly valid, and that Flowise accepts."""

import json

import pytest

from orchestrator import FlowError, check, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import FlowiseBuilder, build_chat


@pytest.mark.parametrize("reply", ['{"vendor": "Nordlys"}', '{"vendor": "Nordlys", "tax": null}'])
def test_structured_parser_fields_are_optional(model, reply):
    canvas, fields = FlowiseBuilder(), [{"property": "vendor"}, {"property": "tax", "type": "number"}]
    parser = canvas.add_node("structuredOutputParser", jsonStructure=fields)
    prompt = canvas.add_node("promptTemplate", template="{invoice}")
    canvas.add_node("llmChain", model=canvas.add_model(), prompt=prompt, outputParser=parser)
    model.set_rules({"text": reply})
    assert load(canvas.to_export()).run("An invoice").json == {"vendor": "Nordlys"}


def test_nested_schema_requires_only_its_required_properties(model):
    period = {
        "type": "object",
        "properties": {"start": {"type": "string"}, "end": {"type": "string"}},
        "required": ["start"],
    }
    field = {"key": "jobs", "type": "jsonArray", "jsonSchema": json.dumps({"period": period})}
    flow, expected = AgentflowBuilder(), {"jobs": [{"period": {"start": "2021"}}]}
    flow.add_llm("reader", flow.start, StructuredOutput=[field])
    model.set_rules({"data": expected})
    assert json.loads(load(flow.to_export()).run("Since 2021").text) == expected


@pytest.mark.parametrize("text", ["['a', 'b']", '["a", "b",] // two', r"\[\"a\", \"b\"\]", "```json\n['a', 'b']\n```"])
def test_iteration_input_is_json5(text):
    flow = AgentflowBuilder()
    flow.add_reply("{{ $iteration }}", inside=flow.add_iteration("{{ question }}", flow.start))
    assert load(flow.to_export()).run(text).text == "a\nb"


@pytest.mark.parametrize(
    ("name", "value", "parameter", "expected"),
    [
        ("temperature", "0.7abc", "temperature", 0.7),
        ("temperature", "warm", "temperature", None),
        ("temperature", " ", "temperature", None),
        ("maxTokens", "100.5", "max_tokens", 100),
        ("maxTokens", [], "max_tokens", None),
        ("streaming", "maybe", "model", "gpt-4o-mini"),
    ],
)
def test_stray_value_is_coerced_with_warning(model, name, value, parameter, expected):
    canvas = build_chat()
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"][name] = value
    load(canvas.to_export()).run("Hi")
    [problem] = check(canvas.to_export()).problems
    assert (model.requests[0].get(parameter), problem.fatal, name in problem.cause) == (expected, False, True)


def test_invalid_override_is_refused(model):
    with pytest.raises(FlowError, match="temperature"):
        load(build_chat().to_export()).run("Hi", overrides={"temperature": "warm"})

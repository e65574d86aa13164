import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Settings, check, load
from orchestrator.core.templating.zod import parse_zod_schema
from tests.support.flowise import FlowiseBuilder
from tests.support.vendor import build_tool_agent, call_tool


@pytest.mark.parametrize(
    ("source", "schema"),
    [
        ("z.string().max(5) // short", {"type": "string", "maxLength": 5}),
        ("z.number().int().min(-1, 'Too low');", {"type": "integer", "minimum": -1}),
        (
            "z.enum(['a', \"b//c\",]).array().max(2)",
            {"type": "array", "items": {"type": "string", "enum": ["a", "b//c"]}, "maxItems": 2},
        ),
        (
            "z.string().regex(/^[a/]\\d$/).describe('It\\'s (so)')",
            {"type": "string", "pattern": "^[a/]\\d$", "description": "It's (so)"},
        ),
        ("z.union([z.literal(1), z.null()])", {"anyOf": [{"enum": [1]}, {"type": "null"}]}),
        (
            "z.object({a: z.any(), 'b c': z.any().optional()})",
            {"type": "object", "properties": {"a": {}, "b c": {}}, "required": ["a"]},
        ),
    ],
)
def test_zod_source_converts_to_json_schema(source, schema):
    assert parse_zod_schema(source) == schema


@pytest.mark.parametrize(
    "source",
    ["process.exit()", "z.string().refine(x => x)", "z.string(); z.any()", "z.object({a: 1})", "z.array(" * 5000, "z."],
)
def test_unsupported_source_raises_value_error(source):
    with pytest.raises(ValueError, match=r"\w"):
        parse_zod_schema(source)


@given(st.lists(st.sampled_from([*"z.()[]{},:'/1", "z.object(", "z.string()", ".min(", ".default(", "a"])).map("".join))
def test_arbitrary_source_returns_schema_or_raises_value_error(source):
    try:
        outcome = parse_zod_schema(source)
    except ValueError as error:
        outcome = str(error)
    assert json.loads(json.dumps(outcome, allow_nan=False)) == outcome
    assert isinstance(outcome, dict) or outcome.strip()


def build_parser_export(source):
    canvas = FlowiseBuilder()
    parser = canvas.add_node("advancedStructuredOutputParser", exampleJson=source)
    canvas.add_node(
        "llmChain",
        model=canvas.add_model(),
        prompt=canvas.add_node("promptTemplate", template="Go"),
        outputParser=parser,
    )
    return canvas.to_export()


def test_output_parser_applies_defaults_and_strips_unknown_keys(model):
    model.set_rules({"text": '```json\n[{"title": "Up", "chatter": 1}]\n```'})
    export = build_parser_export("z.array(z.object({title: z.string(), stars: z.number().default(3)}))")
    assert load(export, db=":memory:").run("Go").json == [{"title": "Up", "stars": 3}]
    [problem] = check(build_parser_export("z.string().transform(String)")).problems
    assert problem.node == "advancedStructuredOutputParser_0"


def test_custom_tool_applies_zod_defaults(model):
    zod = "z.object({a: z.number(), b: z.number().default(5)})"
    export = build_tool_agent("customTool", selectedTool="t1", customToolSchema=zod)
    settings = Settings(tools={"t1": {"name": "sum", "func": "return String($a + $b)"}})
    assert call_tool(model, export, "sum", {"a": 2}, settings) == "7"

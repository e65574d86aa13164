"""Tool schemas in each JSON Schema dialect, as the model receives them and as they validate arguments."""

import json

import pytest
from jsonschema import Draft202012Validator

from orchestrator.core.llm.json_schema import create_schema_validator
from tests.support.vendor import VendorResponse, build_tool_agent, call_tool

DRAFT_07 = "http://json-schema.org/draft-07/schema#"
NUMBER = {"type": "number"}
BACKTRACKING_PATTERN, BACKTRACKING_TEXT = "^(a|aa)+$", "a" * 60 + "!"


def serve_mcp_tool(vendor, input_schema, call_reply=None):
    """Serve the MCP tool `lookup`, which returns its arguments as JSON, and return a flow that uses it."""

    def handle_request(request):
        if request.method != "POST" or "id" not in request.json:
            return VendorResponse("", 202 if request.method == "POST" else 405)
        arguments = json.dumps(request.json.get("params", {}).get("arguments"))
        server = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
        reply = {
            "initialize": {"result": server},
            "tools/list": {"result": {"tools": [{"name": "lookup", "inputSchema": input_schema}]}},
            "tools/call": call_reply or {"result": {"content": [{"type": "text", "text": arguments}]}},
        }.get(request.json["method"], {"error": {"code": -32601, "message": "unknown method"}})
        return {"jsonrpc": "2.0", "id": request.json["id"], **reply}

    vendor.set_responses(handle_request)
    return build_tool_agent("customMCP", mcpServerConfig=json.dumps({"url": vendor.url}), mcpActions='["lookup"]')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "valid_value", "invalid_value"),
    [
        ({"type": "array", "items": [NUMBER, NUMBER], "additionalItems": False}, [1, 2], [1, 2, 3]),
        ({"type": "array", "items": [NUMBER, {"$ref": "#/properties/value/items/0"}]}, [1, 2], [1, "2"]),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"type": "number", "maximum": 9, "exclusiveMaximum": False}, 9, 10),
        ({"type": "string", "nullable": True}, None, 1),
        ({"allOf": [NUMBER], "nullable": True}, None, "1"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, None, 1),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"dependencies": {"a": {"required": ["b"]}}}, {"b": 2}, {"a": 1}),
        ({"properties": {"a": {"required": True}}}, {"a": 1}, {}),
        ({"properties": {"nullable": NUMBER, "$schema": NUMBER}}, {"nullable": 1}, {"nullable": "1"}),
        ({"properties": {"a": {"$ref": "other.json"}, "b": NUMBER}}, {"a": 1}, {"b": "1"}),
        ({"type": "string", "pattern": r"^\p{L}+$"}, "Tromsø", "1"),
    ],
)
def test_mcp_arguments_are_validated_in_their_dialect(model, vendor, schema, valid_value, invalid_value):
    root = {"$schema": DRAFT_07, "type": "object", "properties": {"value": schema}, "required": ["value"]}
    output = call_tool(model, serve_mcp_tool(vendor, root), "lookup", {"value": valid_value})
    assert json.loads(output) == {"value": valid_value}
    offered_schema = model.requests[0]["tools"][0]["function"]["parameters"]
    Draft202012Validator.check_schema(offered_schema, format_checker=None)
    assert create_schema_validator(offered_schema)({"value": invalid_value})


def test_mcp_invalid_params_error_is_reported_to_the_model(model, vendor):
    export = serve_mcp_tool(vendor, {"type": "object"}, {"error": {"code": -32602, "message": "date is in the past"}})
    assert "date is in the past" in call_tool(model, export, "lookup", {})


@pytest.mark.parametrize(("dialect", "is_valid"), [(DRAFT_07, True), (None, False)])
def test_reference_siblings_apply_only_after_draft_07(dialect, is_valid):
    schema = {"$schema": dialect, "definitions": {"n": NUMBER}, "items": {"$ref": "#/definitions/n", "maximum": 1}}
    assert (create_schema_validator(schema)([2]) is None) == is_valid


@pytest.mark.parametrize(
    ("pattern", "valid_text", "invalid_text"),
    [
        (r"^(?<year>\d{4})-\k<year>$", "2027-2027", "2027-2028"),
        (r"^\d+$", "12", "١٢"),
        (r"^[\d]$", "1", "١"),
        (r"^[\w-.]+$", "a-Z_0.", "é"),
        (r"^[\W]+$", "é-`", "_"),
        (r"^[^\D]$", "1", "a"),
        (r"^a$", "a", "a\n"),
        (r"^a.b\$$", "a-b$", "a\rb$"),
        (r"^[^]$", "\n", "ab"),
        (r"^(a|[])$", "a", ""),
        (r"^[[$.]+$", "[$.", "a"),
        (r"^\u{1F600}\uD83D\uDE00\u00e9\cJ$", "😀😀é\n", "a"),
    ],
)
def test_patterns_follow_ecma_262(pattern, valid_text, invalid_text):
    validate = create_schema_validator({"pattern": pattern})
    assert validate(valid_text) is None
    assert "does not match" in validate(invalid_text)


def test_invalid_pattern_accepts_any_text():
    assert create_schema_validator({"pattern": "("})("text") is None


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
def test_pattern_properties_follow_ecma_262(keyword):
    schema = {"properties": {"Å": {"minimum": 1}}, "patternProperties": {r"^\p{Lu}$": NUMBER}, keyword: False}
    validate = create_schema_validator(schema)
    assert validate({"Å": 1, "B": 0}) is None
    assert all(map(validate, [{"Å": 0}, {"Å": "1"}, {"B": "1"}, {"b": 1}]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"patternProperties": {BACKTRACKING_PATTERN: NUMBER}, "unevaluatedProperties": False}, {BACKTRACKING_TEXT: 1}),
        ({"propertyNames": {"pattern": BACKTRACKING_PATTERN}}, {BACKTRACKING_TEXT: 1}),
        ({"items": {"$schema": DRAFT_07, "pattern": BACKTRACKING_PATTERN}}, [BACKTRACKING_TEXT]),
        ({"$schema": DRAFT_07, "items": {"$ref": "#"}, "pattern": BACKTRACKING_PATTERN}, [BACKTRACKING_TEXT]),
    ],
)
def test_backtracking_is_bounded_in_every_keyword(schema, value):
    assert "took more than" in create_schema_validator(schema)(value)

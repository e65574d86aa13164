"""The JSON Schema of the YAML format accepts valid flows, rejects mistakes and describes every input."""

import json
import re
from pathlib import Path
from typing import Literal

import pytest
from jsonschema import Draft7Validator
from pydantic import Field

from orchestrator.cli.schema import print_schema
from orchestrator.compilers.readers.input_names import list_input_names
from orchestrator.compilers.readers.reference.inputs import describe_fields
from orchestrator.compilers.readers.reference.node_types import describe_node_types
from orchestrator.compilers.readers.yaml_parser import parse_yaml
from orchestrator.core.types.fields import InputModel
from orchestrator.engine.authoring.schema import build_flow_schema
from orchestrator.nodes.base.node import registry
from orchestrator.plugin import Component, Json, Model, WiredList

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def schema():
    return build_flow_schema()


def list_errors(schema, text):
    return [error.message for error in Draft7Validator(schema).iter_errors(parse_yaml(text)[0])]


def format_flow(node):
    return f"flow: 1\nnodes:\n  node: {node}\n"


def iter_inputs_and_columns(inputs, path):
    for item in inputs:
        yield f"{path}.{item.name}", item
        for row_type in (row_type for container in item.types for row_type in container.items):
            yield from iter_inputs_and_columns(row_type.columns, f"{path}.{item.name}")


@pytest.mark.slow
def test_command_prints_valid_schema(capsys):
    print_schema()
    schema = json.loads(capsys.readouterr().out)
    Draft7Validator.check_schema(schema)
    assert {"worker", "chatNode", "llmAgentflow"} <= set(
        schema["definitions"]["NodeEntry"]["properties"]["type"]["enum"]
    )


def test_every_input_has_meaning():
    descriptions = describe_node_types(include_plugins=False)
    inputs = [entry for node in descriptions for entry in iter_inputs_and_columns(node.inputs, node.names[0])]
    assert [path for path, item in inputs if not item.meaning] == [], "Add a docstring below each of these fields."


def test_every_input_that_check_knows_is_described():
    for description in describe_node_types(include_plugins=False):
        names = {name for item in description.inputs for name in (item.name, *item.aliases)}
        assert set(list_input_names(description.node_type)) <= names, description.names


def test_examples_and_documented_flows_are_valid(schema):
    texts = [path.read_text("utf-8") for path in (ROOT / "examples").glob("*.yaml")]
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        texts += re.findall(r"(?ms)^```yaml\n((?:#[^\n]*\n)*flow: 1\n.*?)^```", path.read_text("utf-8"))
    assert len(texts) >= 7
    for text in texts:
        assert list_errors(schema, text) == [], text


@pytest.mark.parametrize(
    "node",
    [
        "{type: chatOpenAI, inputs: {temperature: '0.5', maxTokens: '{{$vars.limit}}', streaming: 'false', topP: }}",
        "{type: chatOpenAI, label: 4, inputs: {modelName: 4.1, basepath: 'http://localhost', proxyUrl: x}}",
        "{type: worker, inputs: {workerPrompt: {ref: text}, promptValues: '{}', tools: [{ref: a}]}}",
        "{type: seqEnd, inputs: {sequentialNode: [{ref: a}, {ref: b}]}}",
        "{type: requestsGet, inputs: {requestsGetUrl: 'http://localhost'}}",
        "{type: gmail, inputs: {messageTo: ada@example.com}}",
        "{type: conditionAgentflow, inputs: , next: {0: a, Else: [b, 7]}}",
        "{type: startAgentflow, inputs: {webhookResponseMode: async, callbackUrl: 'http://localhost'}}",
        "{type: chatNode, inputs: {temperature: {variable: t}, fileUrlList: [{ref: start, output: userFiles}]}}",
        "{type: chatNode, inputs: {added: 1}, ports: {added: {type: number}}}",
        "{type: code, inputs: {code: x, added: 1}, outputs: {total: number}}",
    ],
)
def test_valid_node_is_accepted(schema, node):
    assert list_errors(schema, format_flow(node)) == []


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("{type: workr}", "workr"),
        ("{label: Writer}", "type"),
        ("{type: worker, input: {}}", "input"),
        ("{type: worker, inputs: {workerPromt: Write.}}", "workerPromt"),
        ("{type: worker, inputs: {workerPrompt: {question}}}", "question"),
        ("{type: worker, inputs: {supervisor: editor}}", "editor"),
        ("{type: worker, inputs: {tools: [calculator]}}", "calculator"),
        ("{type: chatOpenAI, inputs: {temperature: hot}}", "hot"),
        ("{type: chatOpenAI, inputs: {streaming: 3}}", "3"),
        ("{type: supervisor, inputs: {recursionLimit: 0}}", "0"),
        ("{type: seqAgent, inputs: {conversationHistorySelection: latest}}", "latest"),
        ("{type: seqCondition, inputs: {conditionUI: [{variable: [a]}]}}", "variable"),
        ("{type: llmAgentflow, inputs: {llmModel: calculator}}", "calculator"),
        ("{type: llmAgentflow, inputs: {llmModel: chatOpenAI, llmModelConfig: {modelNam: x}}}", "modelNam"),
        (
            "{type: agentAgentflow, inputs: {agentTools: "
            "[{agentSelectedTool: arxiv, agentSelectedToolConfig: {k: 1}}]}}",
            "'k'",
        ),
        ("{type: iterationAgentflow, nodes: {inner: {type: directReplyAgentflow, inputs: {text: Hi}}}}", "text"),
        ("{type: chatNode, inputs: {histry: 3}}", "histry"),
        ("{type: chatNode, inputs: {userChatInput: {ref: start}}}", "start"),
    ],
)
def test_invalid_node_is_rejected(schema, node, expected):
    [message] = list_errors(schema, format_flow(node))
    assert expected in message


@pytest.mark.parametrize("text", ["nodes: {}", "flow: 2\nnodes: {}", "flow: 1\nnodes: {}\ntitle: Guide"])
def test_invalid_top_level_is_rejected(schema, text):
    assert len(list_errors(schema, text)) == 1


def test_subclass_inherits_meaning_and_keeps_its_default(schema):
    openai, anthropic = (
        schema["definitions"][f"flowise.{name}"]["properties"]["modelName"] for name in ("chatOpenAI", "chatAnthropic")
    )
    assert openai["description"] == 'The provider\'s name of the model. Default: `"gpt-4o-mini"`.'
    assert anthropic["default"].startswith("claude")


def test_aliases_and_obsolete_inputs_are_not_suggested(schema):
    properties = schema["definitions"]["flowise.chatGoogleGenerativeAI"]["properties"]
    suggested = {name for name, value in properties.items() if not value.get("doNotSuggest")}
    assert {"baseUrl", "safetySettings"} <= suggested
    assert {"basepath", "harmCategory"} <= properties.keys() - suggested


class Section(InputModel):
    heading: str = ""
    sections: list[Section] = []


def test_plugin_type_is_described(monkeypatch):
    monkeypatch.setitem(registry._plugin_types, "flowise", {})

    class Outliner(Component, export="outliner"):
        """Writes an outline."""

        model: Model
        """The model that writes
        the outline."""
        sources: WiredList[Component] = []
        style: Literal["short", "long"] = Field("short", description="The length of an entry.")
        outline: Json[list[Section]] = []

    schema = build_flow_schema()
    properties = schema["definitions"]["flowise.outliner"]["properties"]
    assert properties["model"]["description"] == "The model that writes the outline. Required."
    assert properties["style"]["description"] == 'The length of an entry. Default: `"short"`.'
    inputs = "{sources: [{ref: a}], outline: [{sections: [{heading: Tides}]}]}"
    assert list_errors(schema, format_flow(f"{{type: outliner, inputs: {inputs}}}")) == []
    assert list_errors(schema, format_flow("{type: outliner, inputs: {style: medium}}"))


def test_class_without_source_has_no_meanings():
    [item] = describe_fields(type("Generated", (InputModel,), {"__annotations__": {"row_count": int}}))
    assert (item.name, item.meaning, item.is_required) == ("rowCount", "", True)

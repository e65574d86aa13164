import pytest

from orchestrator import load
from orchestrator.apis.fastgpt.completions import build_response_data
from orchestrator.core.types.result import Result, Step
from orchestrator.nodes.base.node import registry
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import build_chat

OUTPUTS = {"answerText": "Hi", "other": 1}


def get_type_specific_fields(flow, node_type):
    [entry] = build_response_data(flow, Result(steps=[Step("n", "Node", node_type, "finished", output=OUTPUTS)]))
    return {name: entry[name] for name in entry.keys() - {"nodeId", "moduleName", "moduleType", "runningTime"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("node_type", "fields"),
    [
        ("chatNode", {"textOutput": "Hi"}),
        ("contentExtract", {"extractResult": OUTPUTS}),
        ("pluginModule", {"pluginOutput": OUTPUTS}),
        ("tool", {"toolRes": OUTPUTS}),
        ("appModule", {"textOutput": "Hi"}),
        ("workflowStart", {}),
        ("uninstalled", {}),
    ],
)
def test_entry_has_the_fields_of_its_node_type(node_type, fields):
    assert get_type_specific_fields(FastGPTBuilder().load(), node_type) == fields


@pytest.mark.slow
def test_flowise_flow_does_not_look_up_fastgpt_node_types(monkeypatch):
    flow = load(build_chat().to_export())
    monkeypatch.setattr(registry, "find_node_type", lambda origin, name: pytest.fail(f"{name} was searched for"))
    assert get_type_specific_fields(flow, "conversationChain") == {}

"""`import --yaml` writes flows as YAML."""

from pathlib import Path

from orchestrator import load
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import build_chat


def list_file_names(report):
    return sorted(flow["file"] for flow in report["flows"])


def test_yaml_flows_have_their_history_and_subflows(flowise, run_import, model):
    child = flowise.add_flow("Child", build_chat())
    flowise.add_turn(child, "My cat is Mons", "Noted.")
    parent = AgentflowBuilder()
    parent.add_node("executeFlow", parent.start, executeFlowSelectedFlow=child, executeFlowInput="Hi")
    flowise.add_flow("Parent", parent)
    model.set_rules({"text": "From the child."})
    assert list_file_names(run_import("flowise", "--yaml")) == ["child.yaml", "parent.yaml"]
    assert list_file_names(run_import()) == ["child.yaml", "parent.yaml"]
    settings = Path("imported/orchestrator.toml")
    assert load("imported/parent.yaml", settings=settings).run("Go").text == "From the child."
    assert load("imported/child.yaml", settings=settings).sessions.get("c").turns[0].question == "My cat is Mons"


def test_flow_that_was_imported_as_json_stays_json(flowise, run_import):
    flowise.add_flow("Chat", build_chat())
    run_import()
    report = run_import("flowise", "--yaml")
    assert list_file_names(report) == ["chat.json"] and "stays JSON" in report["flows"][0]["notes"][0]

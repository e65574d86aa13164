"""Inspecting and changing a `FlowSpec`, and loading it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import FlowError, FlowSpec, Settings, check, load
from tests.support.flowise import build_routing_rules, build_team, get_request_text

PIPELINE = {
    "flow": 1,
    "nodes": {
        "gpt": {"type": "chatOpenAI", "inputs": {"modelName": "gpt-4o-mini"}},
        "start": {"type": "seqStart", "inputs": {"model": {"ref": "gpt"}}, "next": "route"},
        "route": {"type": "seqCondition", "inputs": {"conditionUI": []}, "next": {"End": "clerk"}},
        "clerk": {"type": "seqAgent", "inputs": {"agentName": "Clerk"}, "next": "end"},
        "end": {"type": "seqEnd"},
    },
}


@pytest.fixture
def team():
    Path("team.json").write_text(json.dumps(build_team("Scout", "Writer").to_export()))
    return FlowSpec.read("team.json")


def list_connections(spec):
    return list(map(str, spec.connections))


def test_worker_is_added_to_an_export(team, model):
    supervisor = team.get_node("supervisor_0")
    team.add_node("tester", "worker", workerName="Tester", workerPrompt="Test it.", supervisor=supervisor)
    team.remove_node("Scout")
    team.save("team.yaml")
    for source in (team, "team.yaml"):
        model.set_rules(*build_routing_rules("tester"), {"when": "Test it.", "text": "Tested."})
        assert load(source).run("Hi").text == "Tested."
        assert "writer, tester" in get_request_text(model.requests[0])


def test_branch_is_added_to_a_pipeline(model):
    spec = FlowSpec(PIPELINE)
    row = {"variable": "$flow.input", "operation": "Contains", "value": "lawsuit", "output": "Legal"}
    spec.get_node("route").inputs["conditionUI"].append(row)
    assert [problem.node for problem in check(spec).problems] == ["route"]

    spec.connect("route", spec.add_node("legal", "seqAgent", agentName="Lawyer"), output="Legal")
    spec.connect("Lawyer", "end")
    assert check(spec).problems == []
    assert [load(spec).run(text).reasoning[-1].agent for text in ("A lawsuit", "A refund")] == ["Lawyer", "Clerk"]
    assert PIPELINE["nodes"]["route"]["inputs"]["conditionUI"] == []


def test_connections_are_added_once_and_removed():
    spec = FlowSpec(PIPELINE)
    original = list_connections(spec)
    assert original == ["gpt -> start.model", "start -> route", "route [End] -> clerk", "clerk -> end"]
    for name in "ab":
        spec.add_node(name, "calculator")
    for name in "aba":
        spec.connect(name, "clerk", input="tools")
        spec.connect("start", "clerk")
    spec.connect("gpt", "clerk", input="model")
    assert spec.get_node("clerk").inputs["tools"] == [{"ref": "a"}, {"ref": "b"}]
    assert spec.get_node("start").options["next"] == ["route", "clerk"]

    for source in ("a", "start", "gpt"):
        spec.disconnect(source, "clerk")
    spec.remove_node("b")
    spec.remove_node("a")
    assert spec.to_dict() == PIPELINE
    with pytest.raises(FlowError, match="route is not connected to clerk"):
        spec.disconnect("route", "clerk", output="Legal")


def test_body_is_nested_in_its_parent_and_removed_with_it():
    spec = FlowSpec()
    spec.add_node("each", "iterationAgentflow").label = "Each"
    spec.add_node("reply", "directReplyAgentflow").parent = "each"
    assert list(spec.to_dict()["nodes"]["each"]["nodes"]) == ["reply"]
    assert FlowSpec(spec.to_dict()).get_node("reply").parent == "each"

    spec.remove_node("Each")
    assert not spec.nodes
    spec.add_node("reply", "directReplyAgentflow").parent = "each"
    with pytest.raises(FlowError, match="Its parent 'each' is not a node"):
        spec.to_dict()


def test_unknown_ambiguous_and_duplicate_names_are_refused(team):
    with pytest.raises(FlowError, match=r"no node 'Writter'. The nearest names are: Writer"):
        team.get_node("Writter")
    team.get_node("Scout").label = "Writer"
    with pytest.raises(FlowError, match="2 nodes are called 'Writer'"):
        team.get_node("Writer")
    with pytest.raises(FlowError, match="already in use"):
        team.add_node("supervisor_0", "worker")
    with pytest.raises(FlowError, match=r"call `FlowSpec\.read`"):
        FlowSpec("team.json")


def test_spec_has_the_identity_and_settings_of_its_file(team):
    team.get_node("Writer").inputs["workerPrompt"] = "Be brief."
    flow = load(team, settings=Settings(flow={"team": {"variables": {"city": "Oslo"}}}))
    assert (flow.id, flow.settings.variables) == (load("team.json").id, {"city": "Oslo"})


def test_loaded_flow_is_independent_of_later_changes(model):
    spec = FlowSpec(PIPELINE)
    flow = load(spec)
    spec.get_node("route").inputs["conditionUI"].append({"variable": "$flow.input", "operation": "Is Not Empty"})
    assert flow.run("Hi").reasoning[-1].agent == "Clerk"


def test_check_reports_an_object_that_cannot_be_bound(team):
    team.get_node("Writer").inputs["workerPrompt"] = len
    assert [(problem.code, problem.label) for problem in check(team).problems] == [("python-object", "Writer")]


@pytest.mark.slow
def test_importing_the_package_does_not_import_the_editor():
    script = (
        "import sys, orchestrator; print([name for name in sys.modules if 'authoring' in name or 'ruamel' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

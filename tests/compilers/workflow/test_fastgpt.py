import json
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import check, load
from orchestrator.apis.flowise.prediction import build_prediction_response
from orchestrator.engine.requests import build_request
from tests.support.fastgpt import FastGPTBuilder, list_finished_nodes

EXAMPLES = Path(__file__).parents[3] / "examples/fastgpt"


def list_causes(document):
    return [str(problem) for problem in check(document).problems]


@pytest.mark.parametrize("wrap", [lambda modules: modules, lambda modules: {"modules": modules}])
def test_export_from_before_4_8_is_refused(wrap):
    assert "older than 4.8" in list_causes(json.dumps(wrap([{"moduleId": "a", "flowType": "questionInput"}])))[0]


def test_package_with_enum_names_and_early_settings_is_read():
    builder = FastGPTBuilder()
    builder.add_node("userGuide", variables=[{"key": "who", "defaultValue": "Ada"}])
    early = [{"variable": builder.question, "condition": test, "value": "x"} for test in ("isEmpty", "equalTo")]
    test = builder.add_node("ifElseNode", builder.start, condition="Or", ifElseList=early)
    builder.add_answer(builder.question, builder.add_answer("{{who}}", test.select_handle("IF")))
    text = json.dumps({"name": "Old", "workflow": {"nodes": builder.nodes, "edges": builder.edges}})
    text = text.replace('"reference"', '"FlowNodeInputTypeEnum.reference"').replace("source-right", "source-bottom")
    assert load("\ufeff" + text).run("x").text == "Ada\nx"


def test_check_names_every_node_that_cannot_run():
    builder = FastGPTBuilder()
    builder.add_node("agent", builder.start, id="planner")
    builder.add_node("madeUp", builder.start, id="odd")
    builder.add_node("code", builder.start, id="blank")
    builder.add_node("madeUp", id="unconnected")
    assert [cause.partition(".")[0] for cause in list_causes(builder.to_export())] == [
        '"planner" (planner): The agent node, with its skills and sandbox, is not supported',
        '"odd" (odd): The node type madeUp is not supported',
        '"blank" (blank): The input code is empty',
    ]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda nodes: nodes.pop(0), "no start node"),
        (lambda nodes: nodes.append(nodes[1]), "same id"),
        (lambda nodes: nodes[1].update(inputs=7), "nodes.1.inputs"),
        (lambda nodes: nodes[1].update(flowNodeType="loop"), "body has no start"),
    ],
)
def test_damaged_file_is_explained(damage, cause):
    builder = FastGPTBuilder()
    builder.add_answer("x", builder.start)
    damage(builder.nodes)
    assert cause in list_causes(builder.to_export())[0]


@pytest.mark.slow
def test_checking_imports_nothing_heavy():
    heavy = "{'langgraph', 'langchain_core', 'aiohttp'}"
    script = f"import sys, orchestrator; print(orchestrator.check(sys.argv[1]).ok, *{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, EXAMPLES / "triage.yaml"], text=True) == "True\n"


def test_response_has_fastgpts_fields():
    builder = FastGPTBuilder({"key": "n", "defaultValue": 1})
    builder.add_user_select("Go?", ["go"], builder.add_answer("Hi", builder.start, id="hello"), id="ask")
    flow = builder.load()
    body = build_prediction_response(flow, build_request(), flow.run(session="s"))
    assert [(entry["nodeId"], entry.get("textOutput")) for entry in body["responseData"]] == [
        ("start", None),
        ("hello", "Hi"),
    ]
    assert body["newVariables"] == {"n": 1}
    assert body["interactive"]["type"] == "userSelect"
    assert body["interactive"]["params"] == {"description": "Go?", "userSelectOptions": [{"key": "go", "value": "go"}]}


@pytest.mark.parametrize("path", sorted(EXAMPLES.iterdir()), ids=lambda path: path.stem)
def test_example_has_no_problem_and_runs_dry(path):
    assert check(path).problems == []
    assert load(path, dry_run=True).run("Hello").text


def test_triage_example_joins_its_branches(model):
    model.set_rules({"when": "Classes", "text": "fault"}, {"when": "You help with faults", "text": "Check the chain."})
    result = load(EXAMPLES / "triage.yaml").run("My bike squeaks")
    assert (result.text, list_finished_nodes(result).count("close")) == (
        "Check the chain.\nFiled under: Something is broken",
        1,
    )


def test_revise_example_cycles_until_critic_approves(model):
    model.set_rules(
        {"when": "You judge", "times": 1, "text": "Too long."},
        {"when": "You judge", "text": "GOOD"},
        {"when": "Too long.", "text": "Short."},
        {"text": "A very long slogan."},
    )
    assert load(EXAMPLES / "revise.yaml").run("Bread").text == "Short.\n\n(Drafts: 2)"


def test_translate_example_runs_concurrently(model):
    model.set_rules(*({"when": name, "text": name.lower()} for name in ("French", "German", "Japanese")))
    assert load(EXAMPLES / "translate.yaml").run("Hi").text == "French: french\nGerman: german\nJapanese: japanese"


@pytest.mark.slow
def test_booking_example_is_answered_in_a_later_process():
    assert load(EXAMPLES / "booking.json").run("A table", session="ada").pending.kind == "form"
    script = "import sys, orchestrator; orchestrator.load(sys.argv[1]).resume(sys.argv[2], session='ada')"
    subprocess.run([sys.executable, "-c", script, EXAMPLES / "booking.json", '{"name": "Ada"}'], check=True)
    assert load(EXAMPLES / "booking.json").run("Book it", session="ada").text == "Booked: a table for 2, for Ada."

"""Flows that are written in YAML run, and `check` reports their mistakes with the line."""

import re
from pathlib import Path

import pytest

from orchestrator import FlowError, check, load
from tests.support.flowise import SequentialBuilder, build_team

REFERENCE = Path(__file__).parents[2] / "docs/yaml.md"
TEAM, PIPELINE, AGENTFLOW, WORKFLOW = re.findall(
    r"^```yaml\n(flow: 1.*?)^```", REFERENCE.read_text("utf-8"), re.DOTALL | re.MULTILINE
)


@pytest.mark.parametrize(
    ("text", "kind"), [(TEAM, "team"), (PIPELINE, "sequential"), (WORKFLOW, "workflow")], ids=lambda text: text[:10]
)
def test_reference_example_runs_without_problems(text, kind):
    assert (check(text).kind, check(text).problems) == (kind, [])
    assert load(text, dry_run=True).run("Hello").usage.calls


def test_agentflow_example_iterates_and_follows_named_outputs(model):
    model.set_rules({"when": "Oslo", "text": "Cold."}, {"text": "Warm."})
    flow = load(AGENTFLOW, db=":memory:")
    assert check(AGENTFLOW).problems == []
    assert "Cold." in flow.run("Go", session="a").pending.prompt
    assert "Warm." in flow.resume("approve", session="a").text
    flow.run("Go", session="b")
    assert flow.resume("reject", session="b").text == "Discarded."


@pytest.mark.parametrize(
    ("text", "old", "new", "code", "expected", "fatal"),
    [
        (TEAM, "workerPrompt", "workerPromt", "unknown-input", "Did you mean workerPrompt?", True),
        (TEAM, "workerName: Writer", "colour: red\n      workerName: W", "unknown-input", "has no effect", False),
        (TEAM, "ref: editor", "ref: editr", "dangling", "Did you mean editor?", True),
        (TEAM, "ref: editor", "ref: gpt", "bad-input", "needs a supervisor", True),
        (TEAM, "workerName", "tools: [{ref: gpt}]\n      workerName", "bad-input", "needs a tool", True),
        (TEAM, "workerName", "tools: [search]\n      workerName", "bad-input", "{ref: ID}", True),
        (TEAM, "type: worker", "tpye: worker", "bad-key", "Did you mean type?", True),
        (TEAM, "flow: 1", "flow: 2", "bad-key", "`flow: 1`", True),
        (TEAM, "nodes:", "node:", "bad-key", "Did you mean nodes?", True),
        (TEAM, "{type: supervisor, inputs: {model: {ref: gpt}}}", "supervisor", "bad-key", "not a mapping", True),
        (TEAM, "type: worker", "position: left\n    type: worker", "bad-key", "is invalid", True),
        (TEAM, "type: worker", "tools: [gpt]\n    type: worker", "bad-key", "under `inputs`", True),
        (TEAM, "type: worker", "nodes: {a: {type: calculator}}\n    type: worker", "bad-key", "an iteration", True),
        (TEAM, "type: chatOpenAI", "type: chatOpenAl", "unknown-node", "chatOpenAI", True),
        (TEAM, "workerName: Writer", "maxIterations: many\n      workerName: W", "bad-input", "maxIterations", False),
        (TEAM, "writer:", "a: {type: worker, inputs: {workerName: A}}\n  writer:", "no-predecessor", "never", False),
        (PIPELINE, "next: review", "next: reveiw", "dangling", "Did you mean review?", True),
        (PIPELINE, "next: review", "next: {Yes: review}", "unknown-output", "directly after", True),
        (PIPELINE, "Again: again", "Agian: again", "unknown-output", "Did you mean Again?", False),
        (
            PIPELINE,
            "conditionUI:",
            "conditionUI:\n        - {variable: $wrote, output: End}",
            "dangling",
            "$wrote",
            False,
        ),
        (PIPELINE, "again: {", "idle: {type: seqLLMNode}\n  again: {", "no-predecessor", "never runs", False),
        (AGENTFLOW, "modelName", "modelNmae", "unknown-input", "Did you mean modelName?", True),
        (AGENTFLOW, "next: approve", "next: describe", "dangling", "boundary of an iteration", True),
        (AGENTFLOW, "discard: {", "describe: {", "duplicate-id", "same id", True),
        (AGENTFLOW, "send: {", "idle: {type: llmAgentflow, next: idle}\n  send: {", "no-predecessor", "never", False),
        (WORKFLOW, "userChatInput: {", "userChatInptu: {", "unknown-input", "Did you mean userChatInput?", True),
        (WORKFLOW, "ref: start, output: userChatInput", "ref: start", "bad-input", "names no output", True),
        (WORKFLOW, "ref: start", "ref: stat", "dangling", "Did you mean start?", True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistake_is_reported_with_its_line(text, old, new, code, expected, fatal):
    line = text[: text.index(old)].count("\n") + 1
    problems = check(text.replace(old, new, 1)).problems
    assert (code, line, fatal) in [(p.code, p.line, p.fatal) for p in problems if expected in str(p)], problems


def test_reference_to_no_node_is_reported_once_and_prevents_loading():
    with pytest.raises(
        FlowError, match=r'^line 9: "writer" \(writer\): Its input supervisor refers to editr'
    ) as raised:
        load(TEAM.replace("ref: editor", "ref: editr"))
    assert len(raised.value.problems) == 1


def test_version_number_in_text_input_keeps_its_spelling():
    flow = load(TEAM.replace("Writer", "1.10"), dry_run=True)
    assert flow.info.nodes["writer"].title == "1.10"


def test_export_with_unconnected_condition_output_gets_a_warning():
    canvas = SequentialBuilder()
    condition = canvas.add_condition("Desk", conditionUI=[{"variable": "$flow.input", "output": "Legal"}])
    report = check(canvas.add_end(condition["End"]).to_export())
    assert [(problem.code, problem.node, problem.line) for problem in report.problems] == [
        ("unwired-route", condition.id, 0)
    ]
    assert report.ok and '"Legal"' in report.problems[0].cause


def test_export_with_unconnected_worker_gets_a_warning_but_unknown_inputs_do_not():
    canvas = build_team({"workerName": "Writer", "workerPromt": "Write."})
    worker = canvas.add_node("worker", workerName="Tester", supervisor="{{supervisor_0.data.instance}}")
    problems = check(canvas.to_export()).problems
    assert [(problem.code, problem.node, problem.fatal) for problem in problems] == [
        ("no-predecessor", worker.id, False)
    ]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"", "not-a-flow"),
        (b"services: {}", "not-a-flow"),
        (b"a: !Ref b", "not-a-flow"),
        (b"flow: 1\n\xff", "not-yaml"),
    ],
)
def test_other_yaml_file_is_rejected(content, code):
    Path("other.yml").write_bytes(content)
    assert [problem.code for problem in check("other.yml").problems] == [code]


_VERSION_CONDITIONS = {
    "sequential": """
  gpt: {type: chatOpenAI}
  start: {type: seqStart, inputs: {model: {ref: gpt}}, next: test}
  test:
    type: seqCondition
    inputs: {conditionUI: [{variable: $flow.input, operation: Contains, value: 1.10, output: 1.10}]}
    next: {1.10: reply, End: end}
  reply: {type: seqLLMNode, inputs: {llmNodeName: Reply, systemMessagePrompt: Reply.}, next: end}
  end: {type: seqEnd}
""",
    "agentflow": """
  start: {type: startAgentflow, next: test}
  test:
    type: conditionAgentflow
    inputs: {conditions: [{type: string, value1: "{{ question }}", operation: equal, value2: 1.10}]}
    next: {0: reply}
  reply: {type: directReplyAgentflow, inputs: {directReplyMessage: 2.50}}
""",
    "workflow": """
  start: {type: workflowStart, next: test}
  test:
    type: ifElseNode
    inputs:
      ifElseList: [{condition: AND, list: [{variable: [start, userChatInput], condition: startWith, value: 1.10}]}]
    next: {IF: reply}
  reply: {type: answerNode, inputs: {text: 2.50}}
""",
}


@pytest.mark.parametrize("kind", _VERSION_CONDITIONS)
def test_version_keeps_its_spelling_in_tables_and_text(model, kind):
    model.set_rules({"text": "2.50"})
    flow = load(f"flow: 1\nnodes:{_VERSION_CONDITIONS[kind]}")
    assert [flow.run(version).text == "2.50" for version in ("1.10", "1.1")] == [True, False]

"""`FlowSpec.save` changes only what was edited, and leaves the target as it was if it fails."""

import copy
import json
import random
from difflib import ndiff
from pathlib import Path

import pytest

from orchestrator import FlowError, FlowSpec, check, load
from orchestrator.compilers.readers.yaml_parser import parse_yaml
from orchestrator.engine.authoring.yaml_editor import edit_yaml
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import build_routing_rules, build_team, get_request_text

TEAM = """\
# A team with irregular indentation.
flow: 1
nodes:
     gpt: {type: chatOpenAI,   inputs: {modelName: 'gpt-4o-mini'}}   # The model.

     editor: {type: supervisor, inputs: {model: {ref: gpt}}}
     calculator: {type: calculator, inputs: {}}
     # The only worker.
     writer:
        type:    "worker"
        inputs:
         workerName: Writer  # Shown to users.
         supervisor: {ref: editor}
         tools:
         -   {ref: calculator}
         workerPrompt: |  # Reviewed.
              Write the guide.
              Keep it short.
"""
LAYOUTS = {
    "plain": TEAM,
    "crlf": TEAM.replace("\n", "\r\n"),
    "byte order mark": "\ufeff" + TEAM,
    "no final line break": TEAM + "name: Guides",
    "document markers": f"---\n{TEAM}...\n",
}


def read_spec(text=TEAM):
    Path("team.yaml").write_bytes(text.encode())
    return FlowSpec.read("team.yaml")


def save_and_list_changes(spec, name="team.yaml"):
    old_lines = Path(name).read_bytes().decode().splitlines(keepends=True)
    spec.save(name)
    new_lines = Path(name).read_bytes().decode().splitlines(keepends=True)
    assert len({line.endswith("\r\n") for line in new_lines[:-1]}) == 1
    return [line.rstrip() for line in ndiff(old_lines, new_lines) if line[0] in "+-"]


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_read_then_save_changes_no_byte(text):
    read_spec(text).save("copy.yml")
    assert Path("copy.yml").read_bytes() == text.encode()


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_edit_changes_only_its_own_lines(text):
    spec = read_spec(text)
    spec.get_node("Writer").inputs["workerPrompt"] = "Write the guide.\nUse lists.\n"
    assert save_and_list_changes(spec) == ["-               Keep it short.", "+               Use lists."]

    spec.get_node("gpt").inputs["temperature"] = 0
    assert save_and_list_changes(spec)[1:] == [
        "+      gpt: {type: chatOpenAI,   inputs: {modelName: 'gpt-4o-mini', temperature: 0}}   # The model."
    ]

    spec.get_node("writer").inputs["workerName"] = "007"
    assert save_and_list_changes(spec)[1:] == ['+          workerName: "007"  # Shown to users.']

    spec.remove_node("calculator")
    assert [line[:1] for line in save_and_list_changes(spec)] == ["-"] * 3

    spec.add_node("tester", "worker", workerName="Tester", supervisor=spec.get_node("editor"))
    assert {line[:1] for line in save_and_list_changes(spec)} == {"+"}
    assert check("team.yaml").problems == []


def test_multi_line_text_in_a_one_line_node_becomes_a_block():
    spec = read_spec()
    spec.get_node("editor").inputs["supervisorPrompt"] = "Lead.\nThen finish.\n"
    assert [line.strip("+ ") for line in save_and_list_changes(spec)[-3:]] == [
        "supervisorPrompt: |",
        "Lead.",
        "Then finish.",
    ]


IRREGULAR = """\
nodes:
     a: {type: x, inputs: {m: 1, e: , f, l: [1, 2,
         3]}}   # First.
     b: &shared
        inputs:
         p: |+
              one

         e:
         q: &text >-
           folded
           text
         l:
         - 1  # Second.
         -
         - k: v
           j: [a, b]
         - - x
           - y
         -   # Third.
           z: 1
                # Fourth.
         r: *text
     c: *shared
     d:
       <<: *shared
       z: 'a'
last: |
  x
"""
VALUES = [1, True, None, "", "007", "a, b", "a\nb\n", " a\nb\n\n", "x: #y", "é\u2028\0", [], {}, [1, {"a": "l\nm"}]]


def iter_collections(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_collections(item)


@pytest.mark.slow
def test_random_edits_of_irregular_yaml_are_saved_exactly():
    for generator in map(random.Random, range(150)):
        text = generator.choice([IRREGULAR, IRREGULAR.replace("\n", "\r\n"), IRREGULAR[:-1]])
        data = json.loads(json.dumps(parse_yaml(text)[0]))
        for _ in range(generator.randint(1, 3)):
            collection = generator.choice(list(iter_collections(data)))
            keys = list(collection if isinstance(collection, dict) else range(len(collection)))
            value, action = copy.deepcopy(generator.choice(VALUES)), generator.randrange(3) if keys else 2
            if action == 0 and collection is not data:
                del collection[generator.choice(keys)]
            elif action == 1 and collection is not data:
                collection[generator.choice(keys)] = value
            elif isinstance(collection, dict):
                collection["new"] = value
            else:
                collection.insert(generator.randint(0, len(collection)), value)
        assert parse_yaml(edit_yaml(text, data))[0] == data


def test_changing_an_anchored_value_does_not_change_its_aliases():
    spec = read_spec(TEAM.replace("Writer", "&name Writer") + "     other: {type: calculator, label: *name}\n")
    spec.get_node("writer").inputs["workerName"] = "Author"
    spec.save("team.yaml")
    assert [node.title for node in FlowSpec.read("team.yaml").nodes.values()][-2:] == ["Author", "Writer"]


def test_inherited_input_is_overridden_with_one_line():
    text = TEAM.replace("inputs:\n", "inputs: &common\n")
    spec = read_spec(
        text + "     b:\n       type: worker\n       inputs:\n         <<: *common\n         workerName: B\n"
    )
    spec.get_node("B").inputs["workerPrompt"] = "Test it."
    assert save_and_list_changes(spec) == ["+          workerPrompt: Test it."]


def find_worker(export):
    return next(node["data"] for node in export["nodes"] if node["data"]["name"] == "worker")


@pytest.mark.parametrize("options", [{"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_changed_input_is_the_only_change_of_an_export(options):
    export = build_team("Writer").to_export() | {"viewport": {"zoom": 0.5}, "note": "é"}
    Path("team.json").write_text(json.dumps(export, ensure_ascii=False, **options) + "\n", "utf-8")
    spec = FlowSpec.read("team.json")
    spec.get_node("Writer").inputs["workerPrompt"] = find_worker(export)["inputs"]["workerPrompt"] = "Be\nbrief."
    spec.save("team.json")
    assert Path("team.json").read_text("utf-8") == json.dumps(export, ensure_ascii=False, **options) + "\n"


def test_one_flow_of_a_workspace_is_changed(model):
    records = [{"id": name, "name": name, "flowData": json.dumps(build_team("Writer").to_export())} for name in "ab"]
    Path("all.json").write_text(json.dumps({"AgentFlow": records, "Tool": []}))
    spec = FlowSpec.read("all.json", name="b")
    spec.get_node("Writer").inputs["workerPrompt"] = "Be brief."
    spec.save("all.json")

    assert json.loads(Path("all.json").read_text())["AgentFlow"][0] == records[0]
    model.set_rules(*build_routing_rules("writer"))
    load("all.json", name="b").run("Hi")
    assert "Be brief." in get_request_text(model.requests[1])


def test_fastgpt_input_is_saved_in_the_export():
    canvas = FastGPTBuilder()
    canvas.add_answer("Hello.", canvas.start)
    Path("app.json").write_text(json.dumps(canvas.to_export()))
    spec = FlowSpec.read("app.json")
    next(node for node in spec.nodes.values() if node.type == "answerNode").inputs["text"] = "Goodbye."
    spec.save("app.json")
    assert json.loads(Path("app.json").read_text()) == json.loads(
        json.dumps(canvas.to_export()).replace("Hello.", "Goodbye.")
    )


def test_agentflow_text_stays_text_in_the_export(model):
    canvas = AgentflowBuilder()
    canvas.add_agent("Clerk", canvas.start, system="<p>Old</p>")
    Path("flow.json").write_text(json.dumps(canvas.to_export()))
    spec = FlowSpec.read("flow.json")
    spec.get_node("Clerk").inputs["agentMessages"][0]["content"] = "Is 1 < 2?\nAnswer {{ question }}"
    spec.save("flow.json")
    load("flow.json").run("now")
    assert "Is 1 < 2?\nAnswer now" in get_request_text(model.requests[0])


def test_document_in_a_json_file_accepts_any_change():
    Path("team.json").write_text(json.dumps(read_spec().to_dict()))
    spec = FlowSpec.read("team.json")
    spec.remove_node("calculator")
    spec.save("team.json")
    assert json.loads(Path("team.json").read_text()) == spec.to_dict()


def test_value_that_yaml_cannot_hold_is_refused():
    for spec in (read_spec(), FlowSpec(read_spec().to_dict())):
        spec.get_node("gpt").inputs["temperature"] = float("nan")
        with pytest.raises(FlowError, match="YAML"):
            spec.save("team.yaml")


@pytest.mark.parametrize("path", [None, "team.json", "larger.json"])
def test_export_with_a_new_worker_is_saved_as_json(path):
    Path("team.json").write_text(json.dumps(build_team("Writer").to_export()))
    spec = FlowSpec.read("team.json")
    supervisor = spec.get_node("supervisor_0")
    for name in ("Tester", "Judge"):
        spec.add_node(name, "worker", workerName=name, workerPrompt="Test.", supervisor=supervisor)
        spec.save(path)
    assert {"Writer", "Tester", "Judge"} <= load(path or "team.json").graph.get_graph().nodes.keys()


def test_new_node_does_not_replace_a_workspace():
    records = [{"id": name, "name": name, "flowData": json.dumps(build_team("Writer").to_export())} for name in "ab"]
    Path("all.json").write_text(text := json.dumps({"AgentFlow": records}))
    spec = FlowSpec.read("all.json", name="b")
    spec.add_node("calculator", "calculator")
    with pytest.raises(FlowError, match=r"Save the flow as a \.yaml file"):
        spec.save()
    assert Path("all.json").read_text() == text


def test_save_needs_a_path_for_a_flow_without_a_file():
    with pytest.raises(FlowError, match="Pass `path`"):
        FlowSpec(read_spec().to_dict()).save()


def test_list_of_references_is_written_with_braces():
    FlowSpec(read_spec().to_dict()).save("new.yaml")
    assert "tools: [{ref: calculator}]" in Path("new.yaml").read_text()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"tools": [len]}, r'"Writer" \(writer\).*Python object len.*\[tools\] "len" = "module:len"'),
        ({"workerPrompt": {1, 2}}, "Python object set"),
    ],
)
def test_python_object_is_not_saved(inputs, message):
    spec = read_spec()
    spec.get_node("writer").inputs.update(inputs)
    with pytest.raises(FlowError, match=message):
        spec.save("team.yaml")
    assert Path("team.yaml").read_text() == TEAM


def test_save_does_not_overwrite_a_concurrent_edit():
    spec = read_spec()
    Path("team.yaml").write_text(TEAM + "# Edited.\n")
    with pytest.raises(FlowError, match="has changed since it was read"):
        spec.save("team.yaml")


@pytest.mark.parametrize("name", ["team.txt", "team.yaml/below.yaml"])
def test_unusable_path_is_refused(name):
    with pytest.raises(FlowError):
        read_spec().save(name)
    assert [path.name for path in Path().iterdir() if "team" in path.name] == ["team.yaml"]

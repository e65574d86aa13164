import json
from pathlib import Path

import pytest

from orchestrator import FlowSpec, check
from tests.support.flowise import SequentialBuilder


@pytest.mark.parametrize(("kind", "expected"), [("team", "team"), ("pipeline", "sequential"), ("chat", "chain")])
def test_new_flow_has_no_problem_and_runs(cli, model, kind, expected):
    result = cli("new", kind, "flows/my flow")
    report = check("flows/my flow.yaml")
    assert (result.status, report.kind, report.problems) == (0, expected, [])
    assert "Dry run" in cli(*result.suggested_command).stdout
    assert cli("run", "flows/my flow.yaml", "Hello").status == 0


@pytest.mark.parametrize("name", ["old", "old.yaml", "team", "new.json", "", "old.yaml/below"])
def test_new_refuses_to_overwrite_or_hide_a_flow(cli, name):
    Path("old.yaml").write_text("Mine.")
    assert cli("new", "chat", name).status == 2
    assert [path.read_text() for path in Path().glob("*.yaml")] == ["Mine."]


def test_export_and_its_yaml_do_not_differ(cli):
    FlowSpec.read("approval.json").save("approval.yaml")
    result = cli("diff", "approval.json", "approval.yaml", "--exit-code")
    assert (result.status, result.stdout) == (0, "")


def test_diff_lists_nodes_inputs_and_connections(cli):
    cli("new", "team", "old")
    spec = FlowSpec.read("old.yaml")
    spec.remove_node("calculator")
    spec.get_node("writer").inputs["workerPrompt"] += "Use lists.\n"
    spec.get_node("model").label = "GPT"
    spec.add_node("tester", "worker", workerName="Tester", supervisor=spec.get_node("supervisor"))
    spec.save("new.yaml")

    result = cli("diff", "old.yaml", "new.yaml")
    assert (result.status, cli("diff", "old.yaml", "new.yaml", "--exit-code").status) == (0, 1)
    assert result.stdout.splitlines() == [
        "+ property model.label",
        "    + GPT",
        "- node calculator (calculator)",
        "~ input writer.workerPrompt",
        "      Write a short answer from the researcher's facts.",
        "    + Use lists.",
        "      ",
        "+ node tester (worker)",
        "+ input tester.workerName",
        "    + Tester",
        "- connection calculator -> researcher.tools",
        "+ connection supervisor -> tester.supervisor",
    ]
    changes = cli("diff", "old.yaml", "new.yaml", "--json").json
    assert [(item["change"], item["subject"]) for item in changes][1:3] == [("removed", "node"), ("changed", "input")]


def test_diff_reports_the_order_of_workers_and_masks_secrets(cli):
    cli("new", "team", "old")
    spec = FlowSpec.read("old.yaml")
    inputs = spec.get_node("researcher").inputs
    spec.remove_node("researcher")
    spec.add_node("researcher", "worker", **inputs)
    spec.get_node("model").inputs["baseOptions"] = {"Authorization": "Bearer sk-0123456789"}
    spec.save("new.yaml")
    for options in ([], ["--json"]):
        text = cli("diff", "old.yaml", "new.yaml", *options).stdout
        assert ("node order" in text, "Bearer <secret>" in text, "0123456789" in text) == (True, True, False)


def test_export_equals_its_conversion_if_a_prompt_reads_the_previous_step(cli, save_flow):
    builder = SequentialBuilder()
    first = builder.add_llm("First", builder.start)
    builder.add_end(
        builder.add_llm("Second", first, promptValues=json.dumps({"plan": f"{{{{{first.id}.data.instance}}}}"}))
    )
    save_flow(builder, "steps.json")
    cli("convert", "steps.json")
    assert "The flows are the same." in cli("diff", "steps.json", "steps.yaml").stderr

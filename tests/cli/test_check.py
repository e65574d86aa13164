import json
import tomllib
from pathlib import Path

import pytest

from tests.support.flowise import FlowiseBuilder, build_team


def test_unmet_requirement_exits_with_0(cli, monkeypatch):
    result = cli("check", "team.json")
    assert (result.status, "needs   credential OPENAI_API_KEY" in result.stdout) == (0, True)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    assert "has     credential OPENAI_API_KEY" in cli("check", "team.json").stdout


@pytest.mark.slow
def test_problem_output_includes_label_and_fix(cli, save_flow):
    canvas = FlowiseBuilder()
    tool = canvas.add_node("noSuchTool", label="[red]Mystery")
    result = cli("check", save_flow(build_team({"workerName": "A", "tools": [tool]}, "B", "B", canvas=canvas)))
    assert result.status == 2
    assert '"[red]Mystery" (noSuchTool_0)' in result.stdout
    assert "Another worker has the same name.\n          Rename one." in result.stdout


def test_json_output_has_one_line_per_flow(cli):
    result = cli("check", "team.json", "absent.json", "--json")
    reports = [json.loads(line) for line in result.stdout.splitlines()]
    assert [list(report) for report in reports] == [["ok", "kind", "problems", "needs"]] * 2
    assert (result.status, [(r["ok"], r["kind"]) for r in reports]) == (2, [(True, "team"), (False, None)])


def test_suggested_settings_are_valid_toml_that_meets_requirements(cli, save_flow):
    canvas = FlowiseBuilder()
    tools = [canvas.add_node("customTool", selectedTool=name) for name in ("one", 'tw"o')]
    flow = save_flow(build_team({"workerName": "A", "tools": tools}, canvas=canvas))
    snippet = "#" + cli("check", flow).stdout.partition("\n#")[2]
    assert list(tomllib.loads(snippet)["tools"]) == ["one", 'tw"o']
    Path("orchestrator.toml").write_text(snippet)
    Path("exported-tool.json").write_text(json.dumps({"name": "t", "description": "d", "func": "return 1"}))
    assert [need["met"] for need in cli("check", flow, "--json").json["needs"] if need["setting"]] == [True, True]


def test_directory_argument_checks_its_flows(cli):
    Path("flows/shop").mkdir(parents=True)
    Path("team.json").rename("flows/shop/flow.json")
    Path("flows/package.json").write_text("{}")
    result = cli("check", "flows")
    assert (result.status, "flows/shop/flow.json (team)" in result.stdout) == (0, True)
    assert "Skipped flows/package.json" in result.stderr


def test_directory_without_flows_is_an_error(cli):
    Path("flows").mkdir()
    for _ in ("empty", "with other JSON"):
        result = cli("check", "flows", "team.json")
        assert (result.status, "holds no flows" in result.stdout, "team.json (team)" in result.stdout) == (
            2,
            True,
            True,
        )
        Path("flows/package.json").write_text("{}")


def test_settings_next_to_flow_are_reported_but_not_read(cli):
    flow = Path(__file__).parents[2] / "examples/retrieval/flow.yaml"
    settings = flow.with_name("orchestrator.toml")
    result = cli("check", str(flow))
    assert ("needs   setting" in result.stdout, f"--settings {settings}" in result.stderr) == (True, True)
    assert cli("check", str(flow), "--settings", str(settings)).stderr == ""

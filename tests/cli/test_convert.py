"""The `convert` command, and the identity of a converted flow."""

import stat
from pathlib import Path

import pytest

from orchestrator import Settings, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import build_chat
from tests.support.server import serve_flows


def test_open_pause_of_the_export_is_resumed_by_the_yaml(cli, approval_model):
    paused = load("approval.json").run("Pay", session="ada")
    assert paused.pending and cli("convert", "approval.json", "--to", "approval.yaml").status == 0
    Path("approval.json").unlink()
    assert load("approval.yaml").resume("approve", session="ada").text == "Paid 42."


def test_open_agentflow_pause_is_resumed_by_the_yaml(cli, save_flow):
    canvas = AgentflowBuilder()
    canvas.add_reply("<p>Sent.</p>", canvas.add_human_input(canvas.start, text="<p>Go on?</p>")[0])
    assert load(save_flow(canvas, "ask.json")).run("Go", session="ada").pending
    cli("convert", "ask.json")
    assert load("ask.yaml").resume("approve", session="ada").text == "Sent."


def test_yaml_has_the_settings_of_the_export(cli, save_flow):
    cli("convert", save_flow(build_chat(), "talk.json"))
    flow = load("talk.yaml", dry_run=True, settings=Settings(flow={"talk": {"variables": {"city": "Oslo"}}}))
    assert flow.environment.settings.variables == {"city": "Oslo"}


def test_directory_is_converted_and_its_yaml_replaces_each_export(cli, save_flow):
    Path("flows/nested").mkdir(parents=True)
    save_flow(build_chat(), "flows/talk.json"), save_flow(build_chat(), "flows/nested/flow.json")
    Path("flows/package.json").write_text("{}")
    Path("flows/broken.json").write_text("{")
    result = cli("convert", "flows")
    assert (result.status, "In flows/broken.json" in result.stderr, "Skipped" in result.stderr) == (2, True, True)
    Path("flows/broken.json").unlink()
    checked = cli("check", "flows")
    assert checked.status == 0 and ".json" not in checked.stdout
    assert "talk.yaml" in checked.stdout and "flow.yaml" in checked.stdout


def test_other_yaml_does_not_replace_an_export(cli, save_flow):
    Path("flows").mkdir()
    save_flow(build_chat(), "flows/talk.json")
    Path("flows/talk.yaml").write_text("recording: 1\nflow: talk.json\n")
    assert "talk.json" in cli("check", "flows").stdout


@pytest.mark.slow
def test_server_switches_to_the_yaml_and_reloads_it(cli, save_flow, model):
    Path("flows").mkdir()
    model.set_rules({"text": "Noted."})
    save_flow(build_chat(), "flows/talk.json")
    with serve_flows(Path("flows")) as server:
        server.post_prediction("talk", "My cat is Mons", chatId="c").raise_for_status()
        cli("convert", "flows")
        path = Path("flows/talk.yaml")
        path.write_text(path.read_text().replace("modelName: ", "modelName: edited-"))
        server.post_prediction("talk", "Its name?", chatId="c").raise_for_status()
    assert model.requests[-1]["model"].startswith("edited-") and "Mons" in str(model.requests[-1]["messages"])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["talk.json", "--to", "target.yaml"], "--force"),
        (["missing.json", "--to", "target.yaml", "--force"], "cannot be read"),
        (["talk.json", "--to", "talk.json", "--force"], ".yaml"),
        (["talk.json", "--to", "target.yaml/talk.yaml"], "cannot be written"),
        ([".", "--to", "target.yaml"], "Pass a directory"),
    ],
)
def test_failed_conversion_changes_no_file(cli, save_flow, arguments, expected):
    save_flow(build_chat(), "talk.json")
    Path("target.yaml").write_text("edited")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    result = cli("convert", *arguments)
    assert result.status == 2 and expected in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_secret_is_written_only_to_a_file_as_private_as_the_export(cli, save_flow):
    canvas = build_chat()
    canvas.nodes["chatOpenAI_0"]["data"]["inputs"]["baseOptions"] = '{"Authorization": "typed-secret"}'
    Path(save_flow(canvas, "talk.json")).chmod(0o600)
    Path("renamed.yaml").write_text("earlier")
    result = cli("convert", "talk.json", "--to", "renamed.yaml", "--force")
    assert "typed-secret" in Path("renamed.yaml").read_text() and "typed-secret" not in result.stdout + result.stderr
    assert stat.S_IMODE(Path("renamed.yaml").stat().st_mode) == 0o600
    assert "name it talk.yaml" in result.stderr


def test_check_prints_the_line(cli):
    Path("typo.yaml").write_text("flow: 1\nnodes:\n  gpt: {type: chatOpenAI, inputs: {modelNmae: x}}\n")
    assert 'line 3: "gpt" (gpt)' in cli("check", "typo.yaml").stdout


def test_recording_and_subflow_follow_a_deleted_export(cli, save_flow, model):
    save_flow(build_chat(), "talk.json")
    cli("run", "talk.json", "Hi", "--record", "run.yaml")
    cli("convert", "talk.json")
    Path("talk.json").unlink()
    assert "same" in cli("replay", "run.yaml").stdout

    Path("orchestrator.toml").write_text('[subflows]\ntalk = "talk.json"\n')
    Path("caller.yaml").write_text(
        "flow: 1\nnodes:\n  start: {type: startAgentflow, next: call}\n"
        "  call: {type: executeFlowAgentflow, inputs: {executeFlowSelectedFlow: talk, executeFlowInput: Hi}}\n"
    )
    model.set_rules({"text": "Called."})
    assert "Called." in cli("run", "caller.yaml", "Hi").stdout

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import check, load
from orchestrator.cli import main
from tests import record_demo
from tests.support.flowise import get_request_text

EXAMPLES = Path(__file__).parents[1] / "examples"


def set_team_rules(model, *first_rules):
    turns = ["researcher", "checker", "writer", "FINISH"]
    model.set_rules(
        *first_rules,
        *({"when": "You edit", "times": 1, "data": {"reasoning": f"Over to {name}.", "next": name}} for name in turns),
        {"when": "You gather", "text": "Tides turn every 745 minutes."},
        {"when": "You check", "times": 1, "calls": [{"name": "calculator", "args": {"input": "1490/2"}}]},
        {"when": "You check", "text": "It stands."},
        {"when": "You write", "text": "Go at low tide."},
    )


def run_script(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["team.yaml", "pipeline.yaml", "chat.yaml", "team.json"])
def test_flow_has_no_problem_and_runs_dry(name):
    report = check(EXAMPLES / name)
    assert (report.problems, [need.name for need in report.needs]) == ([], ["OPENAI_API_KEY"])
    assert "Dry run" in load(EXAMPLES / name, dry_run=True).run("Hello").text


def test_team_researches_checks_and_writes(model):
    set_team_rules(model)
    result = load(EXAMPLES / "team.yaml").run("Tide pools")
    assert (result.text, [use.output for use in result.tools]) == ("Go at low tide.", ["745"])


@pytest.mark.parametrize(("verdicts", "plans"), [(["accept"], 1), (["revise", "accept"], 2), (["revise"] * 9, 3)])
def test_pipeline_loops_and_then_waits_for_approval(model, verdicts, plans):
    model.set_rules(
        {"when": "about to be priced", "text": "Go ahead?"},
        *(
            {"when": "You review", "times": 1, "data": {"verdict": verdict, "notes": "Add the lawn."}}
            for verdict in verdicts
        ),
        {"when": "You plan", "text": "Hedge: 2 hours."},
        {"when": "You price", "times": 1, "calls": [{"name": "calculator", "args": {"input": "2*45+30"}}]},
        {"when": "You price", "last": "120", "text": "That comes to 120."},
    )
    paused = load(EXAMPLES / "pipeline.yaml").run("Trim my hedge", session="ada")
    assert paused.pending.tool_calls[0]["args"] == {"input": "2*45+30"}
    assert [step.agent for step in paused.reasoning].count("Planner") == plans
    assert sum("last plan: Add the lawn." in get_request_text(request) for request in model.requests) == plans - 1

    done = load(EXAMPLES / "pipeline.yaml").resume("approve", session="ada")
    assert (done.text, int(done.state["reviews"])) == ("That comes to 120.", 0)


def test_chat_sends_session_history(model):
    for question in ("I cannot eat nuts.", "What is for dinner?"):
        load(EXAMPLES / "chat.yaml").run(question, session="ada")
    assert "I cannot eat nuts." in get_request_text(model.requests[-1])


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_script_runs_dry(script, monkeypatch, capsys):
    assert "Dry run" in run_script(script, monkeypatch, capsys, "--dry-run")


def test_reasoning_is_streamed(model, monkeypatch, capsys):
    set_team_rules(model)
    printed = run_script("stream_reasoning.py", monkeypatch, capsys)
    assert "Over to checker.\nNext: Checker" in printed
    assert "== Researcher ==\nTides turn every 745 minutes." in printed
    assert "-> 745" in printed
    assert printed.endswith("==\nGo at low tide.\n")


def test_team_is_nested_in_a_graph(model, monkeypatch, capsys):
    set_team_rules(model)
    assert run_script("nested_graph.py", monkeypatch, capsys, "tides") == "Go at low tide.\n\n(4 words on tides)\n"
    assert "Write a short guide to tides." in get_request_text(model.requests[0])


def test_websocket_streams_reasoning_with_the_users_notes(model, monkeypatch, capsys):
    set_team_rules(model, {"when": "You check", "times": 1, "calls": [{"name": "read_notes", "args": {}}]})
    printed = run_script("websocket_team.py", monkeypatch, capsys)
    assert "[route] Over to checker. Next: Checker" in printed
    assert "[tool_result] read_notes -> Low tide at Gull Point is at 06:40." in printed
    assert printed.endswith("[done] Go at low tide.\n")


@pytest.mark.slow
def test_hand_written_agent_is_a_worker(model):
    call = {"name": "count_words", "args": {"text": "Go at low tide."}}
    set_team_rules(model, {"offered": "count_words", "times": 1, "calls": [call]})
    # In a subprocess, because LangChain's client keeps its connections open until the process exits.
    printed = subprocess.check_output([sys.executable, EXAMPLES / "custom_worker.py"], text=True)
    assert "Writer: 30 tokens, count_words -> 4\n" in printed
    assert printed.endswith("\nGo at low tide.\n")


def test_demo_recording_is_current(tmp_path):
    """If this fails, run `make docs`."""
    copy = shutil.copytree(EXAMPLES, tmp_path / "examples")
    record_demo.record_demo(copy / "team.yaml", copy / "recordings/demo.yaml")
    assert (copy / "recordings/demo.yaml").read_text("utf-8") == (EXAMPLES / "recordings/demo.yaml").read_text("utf-8")
    assert f"DEMO_QUESTION := {record_demo.QUESTION}\n" in (EXAMPLES.parent / "Makefile").read_text("utf-8")


def test_demo_shows_each_agent_without_a_key(capsys):
    assert main(["replay", str(EXAMPLES / "recordings/demo.yaml"), "--progress"]) == 0
    progress = capsys.readouterr().err
    for expected in ("→ Researcher", "◂ calculator 745", "Be on the shore at 06:30.", "→ FINISH"):
        assert expected in progress


def test_readme_shows_the_whole_team():
    assert (EXAMPLES / "team.yaml").read_text("utf-8") in (EXAMPLES.parent / "README.md").read_text("utf-8")


def test_team_export_and_yaml_share_requests_and_sessions(model):
    requests = []
    for name in ("team.json", "team.yaml"):
        set_team_rules(model)
        start = len(model.requests)
        load(EXAMPLES / name).run("Tide pools", session=name)
        requests.append(list(map(get_request_text, model.requests[start:])))
    assert requests[0] == requests[1]

    set_team_rules(model)
    load(EXAMPLES / "team.yaml").run("Shorter", session="team.json")
    assert "Tide pools" in get_request_text(model.requests[-1])


def test_examples_directory_has_one_team(capsys):
    assert main(["check", str(EXAMPLES)]) == 0
    printed = capsys.readouterr().out
    assert ("team.yaml" in printed, "team.json" in printed) == (True, False)

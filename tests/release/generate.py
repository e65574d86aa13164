"""Writes a fixture with the `orchestrator` that Python imports, which must be the released one.

    PYTHONPATH=RELEASE_CHECKOUT python -P -c "
    import orchestrator, os, sys; sys.path[0] = os.getcwd()
    from tests.release.generate import write_fixture; write_fixture('OUTPUT_DIRECTORY')"

Never regenerate the fixture of a release with later code: it stands for the databases that users have.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing, suppress
from pathlib import Path

from orchestrator import RunError
from orchestrator.recording import record
from tests.release import scenarios
from tests.release.flows import draw_flows
from tests.release.scenarios import GREETING, KINDS, QUESTION, SETTINGS, set_script
from tests.support.scripted_model import ScriptedModel

DATABASE = "sessions.db"
PAUSE_ANSWERS = {
    "sequential_agent_approval": "approve",
    "sequential_tool_node_approval": "approve",
    "agentflow_tool_approval": "approve",
    "agentflow_human_input": "approve",
    "agentflow_form": {"task": QUESTION, "account": "ada"},
    "fastgpt_choice": "approve",
    "fastgpt_form": {"account": "ada"},
}


def _store_session(model, flow_name, state):
    """Run `flow_name` until it is in `state`, and return the session's entry in `sessions.json`."""
    flow, session = scenarios.load_flow(flow_name, DATABASE), f"{flow_name}-{state}"
    set_script(model)
    if flow_name in KINDS:
        flow.run(GREETING, session=session)
    earlier_call_count = len(scenarios.read_tool_calls())
    is_failing = state.endswith("failed")
    set_script(model, **{"answer": {"when": "Receipt for", "status": 400}} if is_failing else {})
    pending = None
    with suppress(RunError):
        result = flow.run(QUESTION, session=session, single_step=state == "stepping")
        while state == "stepping" and "plan" not in scenarios.get_used_rules(model):
            result = flow.resume(session=session, single_step=True)
        if state == "answered_then_failed":
            flow.resume(PAUSE_ANSWERS[flow_name], session=session)
        assert not is_failing, f"{session} did not fail"
        pending = result.pending
    return session, {
        "flow": flow_name,
        "state": state,
        "pause": pending and {"id": pending.id, "kind": pending.kind, "answer": PAUSE_ANSWERS.get(flow_name)},
        "finished_tool_calls": scenarios.read_tool_calls()[earlier_call_count:],
        "finished_model_calls": [name for name in scenarios.get_used_rules(model) if name != "answer"],
    }


def _write_database(model):
    states = {
        "finished": KINDS,
        "failed": [*KINDS, *(f"{kind}_subflow" for kind in KINDS)],
        "paused": PAUSE_ANSWERS,
        "answered_then_failed": PAUSE_ANSWERS,
        "stepping": ["agentflow", "fastgpt"],
    }
    sessions = dict(_store_session(model, name, state) for state, names in states.items() for name in names)
    Path("sessions.json").write_text(json.dumps(sessions, indent=1) + "\n")
    command = [sys.executable, "-m", "orchestrator", "sessions", "export", "--db", DATABASE]
    Path("export.jsonl").write_bytes(subprocess.check_output(command))
    with closing(sqlite3.connect(DATABASE)) as connection:
        Path("database.sql").write_text("\n".join(connection.iterdump()) + "\n")


def _write_recordings(model):
    for name in (*KINDS, "sequential_agent_approval", "agentflow_tool_approval", "fastgpt_form", "chain_subflow"):
        set_script(model)
        flow = record(f"flows/{name}.json", f"recordings/{name}.yaml", db=":memory:", settings=SETTINGS)
        if name in KINDS:
            flow.run(GREETING, session="recorded")
        if flow.run(QUESTION, session="recorded").pending:
            flow.resume(PAUSE_ANSWERS[name], session="recorded")


def write_fixture(output_directory):
    for name in ("flows", "recordings"):
        Path(output_directory, name).mkdir(parents=True)
    with chdir(output_directory), ScriptedModel() as model:
        os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="sk-scripted-0123456789")
        for name, export in draw_flows().items():
            Path(f"flows/{name}.json").write_text(json.dumps(export) + "\n")
        _write_database(model)
        _write_recordings(model)
        for path in [Path("tool-calls.log"), *Path().glob(f"{DATABASE}*")]:
            path.unlink()

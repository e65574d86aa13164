import io
import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from orchestrator.cli import main
from tests.support.flowise import SequentialBuilder, build_chat, build_team


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def suggested_command(self):
        """The arguments of the first command line that stderr suggests."""
        return next(shlex.split(line)[1:] for line in self.stderr.splitlines() if line.startswith("  orchestrator"))


@pytest.fixture
def cli(capsys, monkeypatch):
    """Return a function that runs the CLI in this process with piped standard streams."""

    def run_command(*arguments, stdin=""):
        buffer = io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(buffer, encoding="utf-8"))
        return CommandResult(main(arguments), *capsys.readouterr())

    return run_command


@pytest.fixture
def save_flow():
    def write_export(canvas, name="flow_under_test.json"):
        Path(name).write_text(json.dumps(canvas.to_export()))
        return name

    return write_export


@pytest.fixture(autouse=True)
def _write_default_flows(_isolated, save_flow):
    save_flow(build_chat(), "chat.json")
    save_flow(build_team("Scout", "Writer"), "team.json")
    canvas = SequentialBuilder()
    agent = canvas.add_agent(
        "Payer", tools=[canvas.add_node("calculator")], interrupt=True, approvalPrompt="[ask] {tools}"
    )
    save_flow(canvas.add_end(agent), "approval.json")


@pytest.fixture
def approval_model(model):
    """Return the scripted model with rules for approval.json."""
    model.set_rules(
        {"when": "[ask]", "text": "May I?"},
        {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]},
        {"last": "42", "text": "Paid 42."},
        {"text": "Not paid."},
    )
    return model

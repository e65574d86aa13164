"""The package as users get it. Run with `pytest -m install`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.flowise import build_routing_rules, build_team

pytestmark = [pytest.mark.install, pytest.mark.slow]

ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv")
SCRIPT = """
import nodes
from orchestrator import load

for event in load(nodes.FLOW).stream("Hello", session="ada"):
    if event.type == "token":
        print(event.agent, event.text.strip())
"""


def run_command(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Return a new Git repository that contains a copy of the working tree."""
    copy = tmp_path_factory.mktemp("repository")
    for name in filter(None, run_command("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0")):
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    run_command("git", "init", "-q", cwd=copy)
    run_command("git", "add", ".", cwd=copy)
    run_command("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Test", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Build the wheel from the source distribution, so that both are tested."""
    output_directory = tmp_path_factory.mktemp("dist")
    run_command(*UV, "build", "--python", sys.executable, "--out-dir", output_directory, repository)
    [wheel_path] = output_directory.glob("*.whl")
    return wheel_path


def test_wheel_holds_every_source_file_once(repository, wheel):
    sources = run_command("git", "ls-files", "orchestrator", "compilers", "nodes", cwd=repository).splitlines()
    expected = [
        f"orchestrator/{name.removeprefix('orchestrator/')}" for name in sources if (repository / name).is_file()
    ]
    with ZipFile(wheel) as archive:
        assert sorted(name for name in archive.namelist() if ".dist-info/" not in name) == sorted(expected)


@pytest.mark.parametrize(("source", "python"), [("wheel", "3.15"), ("git", "3.14")])
def test_it_streams_a_team_beside_a_users_own_nodes_module(source, python, repository, wheel, model, tmp_path):
    run_command(*UV, "venv", "--python", python, "venv")
    bin_directory = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    package = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    run_command(*UV, "pip", "install", "--python", bin_directory / "python", package)
    Path("nodes.py").write_text(f"FLOW = {build_team('Writer').to_export()!r}")
    Path("compilers.py").write_text("raise ImportError('This one belongs to the user.')")
    Path("script.py").write_text(SCRIPT)
    model.set_rules(*build_routing_rules("writer"), {"when": "[Writer]", "text": "Good morning."})

    assert run_command(bin_directory / "python", "script.py") == "Writer Good\nWriter morning.\n"
    model.set_rules(*build_routing_rules("writer"), {"when": "[Writer]", "text": "Good evening."})
    Path("team.json").write_text(json.dumps(build_team("Writer").to_export()))
    assert run_command(bin_directory / "orchestrator", "run", "team.json", "Hi").strip() == "Good evening."
    assert "Hello" in run_command(bin_directory / "orchestrator", "sessions", "show", "ada")
    assert "Dry run" in run_command(
        bin_directory / "orchestrator", "run", ROOT / "examples" / "pipeline.yaml", "Hi", "--dry-run"
    )

"""The docs' snippets run, their settings are valid, and their links resolve."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from orchestrator import Limits, Settings
from orchestrator.cli import app, main

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
GUIDE = ROOT / "docs/guide.md"
# These serve or wait until they are stopped, or need a Flowise installation. They have tests of their own.
SKIPPED_COMMANDS = ("serve", "worker", "chat", "import")


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(language):
    pages = [page for page in PAGES if page != GUIDE and read_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def run_shell(model, tmp_path):
    """Return a function that runs a command in a copy of the examples and returns its output on failure."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(command):
        process = subprocess.run(command, shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        return process.returncode and f"{command}\n{process.stdout}{process.stderr}"

    return run


@pytest.mark.slow
@parametrize_pages("python")
def test_python_snippets_run(page, run_shell):
    assert not run_shell(shlex.join([sys.executable, "-c", "\n".join(read_code_blocks(page, "python"))]))


@pytest.mark.slow
@parametrize_pages("sh")
def test_commands_run(page, run_shell):
    script = "\n".join(read_code_blocks(page, "sh")).replace("\\\n", "")
    commands = [(line, re.search(r"(?:^|\| )orchestrator (\S+)", line)) for line in script.splitlines()]
    runnable = [line for line, call in commands if call and call[1] not in SKIPPED_COMMANDS and "://" not in line]
    if not runnable:
        pytest.skip("its commands install, serve or need other machines")
    for line in runnable:
        assert not run_shell(line)


@pytest.mark.slow
def test_guide_runs_from_top_to_bottom(model):
    call = {"name": "calculator", "args": {"input": "45*0.8"}}
    model.set_rules({"when": "Compute the refund", "last": "want a refund", "calls": [call]})
    yaml_paths, namespace = iter(["helpdesk.yaml", "support.yaml"]), {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", GUIDE.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "sh":
            assert {main(shlex.split(line)[1:]) for line in code.splitlines()} == {0}, code
        elif language == "yaml":
            with Path(next(yaml_paths)).open("a", encoding="utf-8") as file:
                file.write(code)
        else:
            exec(code, namespace)
    namespace["test_refund_waits_for_approval"]()


@parametrize_pages("toml")
def test_settings_snippets_are_valid(page):
    for table in map(tomllib.loads, read_code_blocks(page, "toml")):
        if "project" not in table:
            settings = Settings.model_validate(table)
            assert all(settings.resolve_for_flow(name) for name in settings.flow)


def test_every_setting_and_limit_is_documented_with_its_default():
    text = (ROOT / "docs/settings.md").read_text("utf-8")
    assert [name for name in Settings.model_fields if f"`{name}" not in text] == ["folder"]
    assert [name for name, limit in Limits() if f"| `{name}` | {limit or 0:,} |" not in text and limit] == []


def test_every_extra_and_command_is_documented():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    install, commands = ((ROOT / "docs" / page).read_text("utf-8") for page in ("install.md", "commands.md"))
    assert [name for name in extras if f"`{name}`" not in install] == []
    assert [name for name in get_command(app).commands if f"| [`{name}" not in commands] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

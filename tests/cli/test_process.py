"""Imports, signals, pipes and terminals, which require a subprocess to test."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import pytest

from tests.support.flowise import build_routing_rules, build_team
from tests.support.server import wait_until

pytestmark = pytest.mark.slow
COMMAND = [sys.executable, "-m", "orchestrator"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


def start_with_default_sigint(command):
    """Start `command` with the default SIGINT action, even if this process ignores SIGINT as a background job does."""
    # exec preserves an ignored signal, but resets a handled one to the default action.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def test_version_option_prints_package_version(cli):
    assert cli("--version").stdout == f"canvas-orchestrator {version('canvas-orchestrator')}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["check", "team.json", "chat.json", "approval.json"]])
def test_help_and_check_import_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "typer" in imported
    assert [name for name in imported if name.startswith(("langchain", "langgraph", "aiohttp", "openai"))] == []


@posix_only
def test_broken_pipe_prints_no_error():
    with subprocess.Popen([*COMMAND, "check", "team.json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@posix_only
def test_ctrl_c_exits_with_130_and_run_can_be_resumed(cli, model):
    model.set_rules(*build_routing_rules("writer"), {"times": 1, "delay": 3}, {"text": "Written."})
    command = [*COMMAND, "run", "team.json", "Go", "--session", "ada"]
    with start_with_default_sigint(command) as process:
        wait_until(lambda: len(model.requests) >= 2 or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == (b"", b"", 130)
    assert cli("resume", "team.json", "--session", "ada").stdout == "Written.\n"


@posix_only
def test_terminal_output_has_color_and_no_untrusted_control_codes(model, save_flow):
    codes = "\x1b[2J\x1b]52;c;eA==\x07\x1bc\x9b2J"
    model.set_rules(*build_routing_rules("writer"), {"text": f"[blink]Safe{codes} text"})
    flow = save_flow(build_team("Writer", supervisorName=f"Boss{codes}"))
    controller, terminal = os.openpty()
    streams, output = dict.fromkeys(("stdin", "stdout", "stderr"), terminal), b""
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen([*COMMAND, "run", flow, "Go"], env=environment, **streams):
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(controller, 4096):
                output += chunk
    os.close(controller)
    for expected in ("\x1b[1;36m● Boss", "Answer", "[blink]Safe"):
        assert expected in output.decode()
    for code in ("\x1b[2J", "\x1b]", "\x07", "\x1bc", "\x9b"):
        assert code not in output.decode()

"""The `orchestrator` command.

To add a command, write a function in a module of this package and register it below. Take shared options from
`options`, print through `output`, and raise `OrchestratorError`, which `main` converts to a message and an exit status.
Import the engine inside the function, so that `--help` does not load it.
"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from orchestrator.cli import output, startup
from orchestrator.cli.chat import start_chat
from orchestrator.cli.check import check_flows
from orchestrator.cli.convert import convert_flows
from orchestrator.cli.diff import diff_flows
from orchestrator.cli.draw import draw_flow
from orchestrator.cli.import_ import import_installation
from orchestrator.cli.mcp import serve_mcp_tools
from orchestrator.cli.new import create_flow_file
from orchestrator.cli.replay import replay_recordings
from orchestrator.cli.rerun import rerun_turn
from orchestrator.cli.run import resume_run, run_flow
from orchestrator.cli.schema import print_schema
from orchestrator.cli.serve import serve_flows
from orchestrator.cli.sessions import sessions
from orchestrator.cli.upsert import upsert_documents
from orchestrator.cli.worker import run_worker
from orchestrator.core.types.errors import FlowError, OrchestratorError

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run_flow,
    "resume": resume_run,
    "rerun": rerun_turn,
    "chat": start_chat,
    "check": check_flows,
    "convert": convert_flows,
    "new": create_flow_file,
    "diff": diff_flows,
    "schema": print_schema,
    "replay": replay_recordings,
    "draw": draw_flow,
    "upsert": upsert_documents,
    "import": import_installation,
    "serve": serve_flows,
    "worker": run_worker,
    "mcp": serve_mcp_tools,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)
app.add_typer(sessions, name="sessions")

EXIT_FAILED, EXIT_INVALID, EXIT_INTERRUPTED = 1, 2, 130


@app.callback(invoke_without_command=True)
def _handle_root_options(
    ctx: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Run Flowise and FastGPT exports, unchanged, on LangGraph."""
    if version:
        from importlib.metadata import version as get_version

        output.print_text(f"canvas-orchestrator {get_version('canvas-orchestrator')}")
        raise typer.Exit
    if ctx.invoked_subcommand is None:
        output.print_text(ctx.get_help())
        raise typer.Exit(EXIT_INVALID)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, which defaults to `sys.argv`, and return its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        startup.configure_fast_startup()
    try:
        with output.configure_streams():
            return _dispatch_command(list(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes stdout again at exit.
        return EXIT_FAILED


def _dispatch_command(arguments: list[str]) -> int:
    as_json = "--json" in arguments  # This is needed even if `arguments` cannot be parsed.
    try:
        return int(typer.main.get_command(app).main(arguments, "orchestrator", standalone_mode=False) or 0)
    except typer.Abort, KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "orchestrator"
        output.print_error(FlowError(error.format_message(), f"See `{command} --help`."), as_json=as_json)
        return EXIT_INVALID
    except OrchestratorError as error:
        output.print_error(error, as_json=as_json)
        return EXIT_INVALID if isinstance(error, FlowError) else EXIT_FAILED
    except Exception as error:
        if isinstance(error, BrokenPipeError) or os.environ.get("ORCHESTRATOR_DEBUG"):
            raise
        fix = "Set ORCHESTRATOR_DEBUG=1 to print the traceback."
        output.print_error(
            OrchestratorError(f"{type(error).__name__}: {str(error).rstrip('.')}.", fix), as_json=as_json
        )
        return EXIT_FAILED

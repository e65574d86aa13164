"""The `chat` command, which runs an interactive session in the terminal."""

import sys
from contextlib import suppress
from uuid import uuid4

from orchestrator.cli import inputs, options, output
from orchestrator.core.types.errors import OrchestratorError


def start_chat(
    flow: options.FlowArgument,
    session: options.SessionOption = None,
    var: options.VariablesOption = None,
    dry_run: options.DryRunOption = False,
    model: options.ModelOption = None,
    progress: options.ProgressOption = None,
    step: options.StepOption = False,
    record: options.RecordOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
    id: options.IdOption = None,
) -> None:
    """Chat with a flow, including its approvals, choices and forms.

    /retry resumes a turn that failed or was interrupted with Ctrl-C. /exit or Ctrl-D exits.
    """
    from orchestrator.cli import pauses
    from orchestrator.cli.turn_runner import FlowOptions, TurnRunner
    from orchestrator.core.types.request import ResumeRequest
    from orchestrator.engine.requests import build_request

    runner = TurnRunner(FlowOptions(flow, db, settings, name, id, model, dry_run, record), False, progress)
    runner.check_requirements()
    session = session or uuid4().hex[:8]
    base_request = build_request(session=session, vars=inputs.parse_variables(var), single_step=step)
    if is_interactive := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  Importing it enables line editing and history in `input`.
        output.print_text((runner.flow.name, "bold"), (f" · session {session} · Ctrl-D exits\n", "dim"), stderr=True)
    pending = None
    with suppress(EOFError):
        while True:
            if pending:
                pauses.print_pause_details(pending, runner.flow.info)
                request = base_request.model_copy(update={"reply": pauses.prompt_for_answer(pending)})
            elif (line := pauses.read_input_line("› ").strip()) == "/exit":
                break
            elif not line:
                continue
            else:
                request = base_request.model_copy(
                    update={"reply": ResumeRequest()} if line == "/retry" else {"question": line}
                )
            try:
                pending = runner.run_turn(request).pending
            except (OrchestratorError, KeyboardInterrupt) as error:
                if not is_interactive:  # The remaining piped lines assume that this turn succeeded.
                    raise
                pending = None
                if isinstance(error, OrchestratorError):
                    output.print_error(type(error).from_problems(error.problems))
                output.print_text(("Enter /retry to resume the turn, or enter a new question.", "dim"), stderr=True)
    output.print_text(
        (f"\nTo continue this session: {runner.options.format_command('chat', session)}", "dim"), stderr=True
    )

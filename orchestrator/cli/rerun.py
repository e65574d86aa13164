"""The `rerun` command, which repeats a stored turn from one of its steps."""

import json
from typing import Annotated, Any

from typer import Option

from orchestrator.cli import options, output
from orchestrator.core.types.errors import FlowError


def rerun_turn(
    flow: options.FlowArgument,
    session: Annotated[str, Option("--session", "-s", metavar="ID", help="The session that has the turn.")],
    step: Annotated[str, Option(metavar="ID", help="The first step to repeat. See `sessions show --steps`.")],
    to: Annotated[str | None, Option(metavar="ID", help="The new session. By default its id is generated.")] = None,
    overrides: Annotated[
        str | None, Option(metavar="JSON", help='Node inputs, as {"NAME": VALUE} or {"NAME": {"NODE": VALUE}}.')
    ] = None,
    dry_run: options.DryRunOption = False,
    model: options.ModelOption = None,
    as_json: options.JsonOption = False,
    progress: options.ProgressOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
    id: options.IdOption = None,
) -> None:
    """Repeat a stored turn from one step, in a new session.

    Earlier steps are replayed from the trace, with no model or tool call.
    """
    from orchestrator.cli.turn_runner import FlowOptions, TurnRunner
    from orchestrator.engine import sync
    from orchestrator.engine.rerun import prepare_rerun

    changes = _parse_overrides(overrides or "{}")
    runner = TurnRunner(FlowOptions(flow, db, settings, name, id, model, dry_run), as_json, progress)
    request = sync.run_sync(prepare_rerun(runner.flow, session, step, to=to, overrides=changes))
    try:
        runner.run_single_turn(request)
    except FlowError:
        runner.flow.sessions.delete(str(request.session))
        raise
    if to is None and not as_json:
        output.print_notice(f"The new session is {request.session}.")


def _parse_overrides(text: str) -> dict[str, Any]:
    try:
        overrides = json.loads(text)
    except ValueError, RecursionError:
        overrides = None
    if not isinstance(overrides, dict):
        raise FlowError("--overrides is not a JSON object.", 'Pass one such as {"temperature": 0}.', code="bad-request")
    return overrides

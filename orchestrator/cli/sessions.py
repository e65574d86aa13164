"""The `sessions` commands, which list, show, export, fork, copy and delete stored sessions."""

import re
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from orchestrator.cli import options, output
from orchestrator.core.types.errors import FlowError

if TYPE_CHECKING:
    from orchestrator.cli.session_store import SessionStore
    from orchestrator.storage.sessions import SessionInfo

sessions = Typer(help="List, show, export, fork, copy and delete stored sessions.")

FlowFilterOption = Annotated[
    str | None, Option("--flow", metavar="FLOW", help="Select only the sessions of this flow file or id.")
]
DryRunsOption = Annotated[bool, Option("--dry-runs", help="Use the separate database of dry runs.")]
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _open_store(ctx: Context) -> SessionStore:
    """Open the store that the options select. They may precede or follow the subcommand."""
    from orchestrator.cli.session_store import SessionStore

    parent_params = ctx.parent.params if ctx.parent else {}
    arguments: dict[str, Any] = {
        key: ctx.params[key] or parent_params.get(key) for key in ("db", "settings", "flow", "dry_run")
    }
    return SessionStore(**arguments)


@sessions.callback(invoke_without_command=True)
@sessions.command("list")
def list_sessions(
    ctx: Context,
    as_json: options.JsonOption = False,
    flow: FlowFilterOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    dry_run: DryRunsOption = False,
    limit: Annotated[int | None, Option(min=1, metavar="COUNT", help="List at most this many sessions.")] = None,
) -> None:
    """List the sessions, the most recent first."""
    if ctx.invoked_subcommand:
        return
    store = _open_store(ctx)
    entries = store.list_sessions(limit)
    if as_json:
        output.print_json([store.summarize_session(entry) for entry in entries])
    elif entries:
        _print_table([(e.session, e.flow, str(e.turns), _format_local_time(e.updated), e.status) for e in entries])
    else:
        hint = " Add --dry-runs to list the sessions of dry runs." if store.has_dry_runs else ""
        output.print_notice(f"There are no sessions.{hint}")


@sessions.command("show")
def show_session(
    ctx: Context,
    session: Annotated[str, Argument(metavar="SESSION")],
    reasoning: Annotated[bool, Option("--reasoning", help="Include each agent's steps.")] = False,
    steps: Annotated[
        bool, Option("--steps", help="Include the ids of turns and steps, for `fork` and `rerun`.")
    ] = False,
    as_json: options.JsonOption = False,
    flow: FlowFilterOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    dry_run: DryRunsOption = False,
) -> None:
    """Print a session's questions and answers."""
    from orchestrator.cli.progress import ProgressRenderer

    store = _open_store(ctx)
    [entry] = store.find_sessions([session])
    if as_json:
        output.print_json(store.export_session(entry))
        return
    for turn in store.load_turns(entry, model_calls=False):
        output.print_text((f"› {turn.question}", "bold"), (f"  {_format_local_time(turn.created)}", "dim"))
        if reasoning:
            ProgressRenderer(output.create_console()).render_steps(turn.result.steps)
        if steps:
            lines = (f"\n  step {step.id}  {step.agent} ({step.status})" for step in turn.result.steps)
            output.print_text((f"turn {turn.id}{''.join(lines)}", "dim"))
        output.print_text((f"Failed: {turn.error}", "red") if turn.error else turn.result.text, "\n")
    if entry.unfinished:
        output.print_notice(f"The session's last run is {entry.status}. Continue it with `orchestrator resume`.")


@sessions.command("export")
def export_sessions(
    ctx: Context,
    names: Annotated[list[str] | None, Argument(metavar="SESSION...", help="Defaults to all.")] = None,
    flow: FlowFilterOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    dry_run: DryRunsOption = False,
) -> None:
    """Print complete sessions as JSON, one per line."""
    store = _open_store(ctx)
    for entry in store.find_sessions(names) if names else store.list_sessions():
        output.print_json(store.export_session(entry))


@sessions.command("fork")
def fork_session(
    ctx: Context,
    session: Annotated[str, Argument(metavar="SESSION")],
    to: Annotated[str, Option(metavar="ID", help="The new session.")],
    turn: Annotated[str | None, Option(metavar="ID", help="The last turn to copy. Defaults to the latest.")] = None,
    as_json: options.JsonOption = False,
    flow: FlowFilterOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    dry_run: DryRunsOption = False,
) -> None:
    """Copy a session's turns, up to one of them, to a new session."""
    store = _open_store(ctx)
    [entry] = store.find_sessions([session])
    count = store.get_sessions(entry).fork(session, to=to, turn=turn).turn_count
    if as_json:
        output.print_json({"flow": entry.flow, "session": to, "turns": count})
    else:
        output.print_text(f'Created the session "{to}" with {count} turn{"" if count == 1 else "s"}.')


@sessions.command("delete")
def delete_sessions(
    ctx: Context,
    names: Annotated[list[str], Argument(metavar="SESSION...")],
    flow: FlowFilterOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    dry_run: DryRunsOption = False,
) -> None:
    """Delete sessions permanently."""
    store = _open_store(ctx)
    _delete_and_report(store, store.find_sessions(names))


@sessions.command("prune")
def prune_sessions(
    ctx: Context,
    older_than: Annotated[str, Option(metavar="AGE", help="A number and s, m, h, d or w, such as 30d.")],
    flow: FlowFilterOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    dry_run: DryRunsOption = False,
) -> None:
    """Delete the sessions that are idle for longer than AGE."""
    if not (age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", older_than)):
        raise FlowError(
            f"--older-than {older_than!r} is not a duration.", "Use a number and s, m, h, d or w, such as 30d."
        )
    store, cutoff = _open_store(ctx), time.time() - float(age[1]) * _SECONDS_PER_UNIT[age[2]]
    _delete_and_report(store, [entry for entry in store.list_sessions() if entry.updated < cutoff])


@sessions.command("copy")
def copy_sessions(
    ctx: Context,
    to: Annotated[str, Option(metavar="DB", help="A file, or a postgresql:// URL.")],
    names: Annotated[list[str] | None, Argument(metavar="SESSION...", help="Defaults to all.")] = None,
    flow: FlowFilterOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    dry_run: DryRunsOption = False,
) -> None:
    """Copy sessions and their unfinished runs to another database. Existing sessions are not overwritten."""
    from orchestrator.core.config.settings import Settings
    from orchestrator.engine.loader import resolve_database_location

    store = _open_store(ctx)
    entries = store.find_sessions(names) if names else store.list_sessions()
    location = resolve_database_location(to, Settings())
    skipped = store.copy_sessions(entries, location)
    if not names:
        store.copy_leads(location)
    for entry in skipped:
        output.print_notice(f'Skipped session "{entry.session}" of {entry.flow}, which already exists in the target.')
    output.print_text(f"Copied {len(entries) - len(skipped)} of {len(entries)}.")


def _delete_and_report(store: SessionStore, entries: list[SessionInfo]) -> None:
    store.delete_sessions(entries)
    output.print_text(f"Deleted {len(entries)} session{'' if len(entries) == 1 else 's'}.")


def _format_local_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M}"


def _print_table(rows: list[tuple[str, ...]]) -> None:
    """Print `rows` without truncating or wrapping them, so that session ids can be copied."""
    rows = [("SESSION", "FLOW", "TURNS", "UPDATED", "STATUS"), *rows]
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
    output.print_text((heading, "dim"), *(f"\n{line}" for line in lines))

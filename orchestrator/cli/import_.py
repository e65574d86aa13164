"""The `import` command, which migrates a Flowise installation."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from orchestrator.cli import options, output
from orchestrator.cli.extras import require_extra

if TYPE_CHECKING:
    from orchestrator.importing.importer import ImportedFlow

_SOURCES_HELP = (
    "Flowise's data directory, its database.sqlite or PostgreSQL URL, a workspace export, or flow records from its API."
)
_KEY_FILE_HELP = (
    "Flowise's encryption key. Defaults to FLOWISE_SECRETKEY_OVERWRITE, or encryption.key in its data directory."
)
_STORAGE_HELP = "Flowise's uploaded files. Defaults to storage in its data directory."


def import_installation(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help=_SOURCES_HELP)],
    to: Annotated[Path, Option("--to", metavar="DIR", file_okay=False, help="The output directory.")] = Path("flows"),
    key_file: Annotated[Path | None, Option(metavar="FILE", help=_KEY_FILE_HELP)] = None,
    storage: Annotated[Path | None, Option(metavar="DIR", help=_STORAGE_HELP)] = None,
    as_yaml: Annotated[bool, Option("--yaml", help="Write the flows as YAML instead of JSON.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Convert a Flowise installation to a directory of flows.

    The source is not modified. A repeated import adds new data and preserves your edits and sessions.
    """
    with require_extra("import", command="import"):
        from orchestrator.importing.importer import import_flowise

    report = import_flowise(sources, to, key_file=key_file, storage=storage, as_yaml=as_yaml)
    if as_json:
        output.print_json(asdict(report))
        return
    for flow in sorted(report.flows, key=lambda flow: not flow.ready):
        _print_imported_flow(flow)
    for note in report.notes:
        output.print_text(("note: ", "yellow"), output.strip_control_codes(note))
    ready_count = sum(flow.ready for flow in report.flows)
    output.print_text(f"\nReady to run: {ready_count} of {len(report.flows)}. To serve them:")
    output.print_text(f"  cd {shlex.quote(str(to))} && orchestrator serve .")


def _print_imported_flow(flow: ImportedFlow) -> None:
    mark, status, color = ("✓", "ready", "green") if flow.ready else ("✗", "not ready", "red")
    history = f"; conversations: {flow.conversations}, new turns: {flow.turns_added}" if flow.conversations else ""
    history += f"; new files: {flow.files_added}" if flow.files_added else ""
    history += f"; new leads: {flow.leads_added}" if flow.leads_added else ""
    output.print_text((f"{mark} ", color), (flow.file, "bold"), ": ", (status, color), history)
    for problem in sorted(flow.problems, key=lambda problem: not problem.fatal):
        label = "needs" if problem.code.startswith("missing-") else "error" if problem.fatal else "warning"
        output.print_text(
            (f"  {label:8}", "red" if problem.fatal else "yellow"), output.strip_control_codes(str(problem))
        )
    for note in flow.notes:
        output.print_text((f"  {'note':8}", "yellow"), output.strip_control_codes(note))

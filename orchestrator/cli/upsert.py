"""The `upsert` command, which populates a flow's vector store."""

import base64
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from orchestrator.cli import inputs, options, output


def upsert_documents(
    flow: options.FlowArgument,
    stop_node: Annotated[
        str | None, Option(metavar="NODE", help="The store's node id if there are several, or an id under [stores].")
    ] = None,
    upload: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Load this instead of the flow's documents. May be repeated.")
    ] = None,
    var: options.VariablesOption = None,
    dry_run: options.DryRunOption = False,
    as_json: options.JsonOption = False,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
    id: options.IdOption = None,
) -> None:
    """Load, split and embed a flow's documents into its vector store.

    Only changed chunks are embedded. A dry run counts the chunks and stores nothing.
    """
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from orchestrator.engine.loader import get_flow_name, read_settings
    from orchestrator.engine.upsert import upsert

    max_mb = read_settings(settings).resolve_for_flow(name or get_flow_name(flow)).limits.upload_mb
    contents = {path: inputs.read_limited_bytes(path, max_mb) for path in upload or ()}
    files = [{"name": path.name, "data": base64.b64encode(content).decode()} for path, content in contents.items()]
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=output.create_console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Loading", total=None)
        counts = upsert(
            flow,
            stop_node=stop_node,
            uploads=files,
            vars=inputs.parse_variables(var),
            progress=lambda done, total: bar.update(task, description="Embedding", completed=done, total=total),
            settings=settings,
            name=name,
            id=id,
            dry_run=dry_run,
        )
    if as_json:
        output.print_json(counts)
    elif dry_run:
        output.print_text(f"Chunks: {counts['numAdded']}. Nothing was stored.")
    else:
        output.print_text("Chunks: {numAdded} added, {numSkipped} unchanged, {numDeleted} deleted.".format_map(counts))

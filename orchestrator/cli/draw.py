"""The `draw` command, which renders a flow as a diagram."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from orchestrator.cli import inputs, options, output


def draw_flow(
    flow: options.FlowArgument,
    format: Annotated[
        Literal["mermaid", "svg"] | None, Option(help="Defaults to svg for a .svg file, and otherwise mermaid.")
    ] = None,
    file: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="The output file.")] = None,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
) -> None:
    """Draw a flow as Mermaid or SVG."""
    from orchestrator.cli.diagram import Diagram
    from orchestrator.engine.flow import load

    diagram = Diagram.from_flow(load(flow, settings=settings, name=name, dry_run=True))
    as_svg = format == "svg" if format else bool(file and file.suffix.lower() == ".svg")
    content = diagram.to_svg() if as_svg else diagram.to_mermaid()
    if file:
        inputs.write_bytes(file, f"{content}\n".encode())
    else:
        output.print_text(content)

"""The `convert` command, which writes exports as YAML."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options, output
from orchestrator.core.types.errors import FlowError, Problem

_TO_HELP = "The YAML file, or the directory for several. The default is NAME.yaml next to each export."


def convert_flows(
    source: Annotated[Path, typer.Argument(metavar="FLOW", help="An export, or a directory of exports.")],
    to: Annotated[Path | None, typer.Option("--to", metavar="PATH", help=_TO_HELP)] = None,
    positions: Annotated[bool, typer.Option("--positions", help="Keep the nodes' positions on the canvas.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a YAML file that has other content.")] = False,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
) -> None:
    """Write an export as YAML that behaves identically. The export is not modified."""
    from orchestrator.engine import conversion, loader

    limits = loader.read_settings(settings).limits

    def convert_file(export: Path, target: Path) -> None:
        text = conversion.convert_to_yaml(export, limits, name, with_positions=positions)
        conversion.write_converted_flow(export, target, text, overwrite=force)
        output.print_text(("✓ ", "green"), f"{export} → ", (str(target), "bold"))
        if name or target.resolve().with_suffix("") != export.resolve().with_suffix(""):
            output.print_notice(_describe_new_identity(export, target, name))

    if not source.is_dir():
        is_directory = to is not None and to.is_dir()
        convert_file(source, to if to and not is_directory else (to or source.parent) / f"{source.stem}.yaml")
        return
    if to and to.suffix.lower() in (".yaml", ".yml"):
        raise FlowError(f"{source} is a directory, but --to {to} names one file.", "Pass a directory to --to.")
    problems, converted_count = list[Problem](), 0
    for export in loader.list_export_files(source):
        try:
            convert_file(export, (to or source) / export.relative_to(source).with_suffix(".yaml"))
            converted_count += 1
        except FlowError as error:
            if error.problems[0].code == "not-a-flow":
                output.print_notice(f"Skipped {export}: {error.problems[0].cause}")
            else:
                problems += (problem.with_context(f"In {export}") for problem in error.problems)
    if problems or not converted_count:
        raise FlowError.from_problems(problems or [loader.create_no_flows_problem(source)])


def _describe_new_identity(export: Path, target: Path, selected_name: str | None) -> str:
    notice = (
        f"Sessions belong to a flow's path and [flow.NAME] settings to its name, so {target} starts without sessions."
    )
    return notice if selected_name else f"{notice} To keep both, name it {export.with_suffix('.yaml')}."

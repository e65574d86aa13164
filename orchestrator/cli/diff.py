"""The `diff` command, which compares two flows."""

from collections.abc import Iterator
from dataclasses import asdict
from difflib import unified_diff
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from orchestrator.cli import options, output

if TYPE_CHECKING:
    from orchestrator.engine.authoring.comparison import Difference

_MARKERS = {"added": "+", "removed": "-", "changed": "~"}
_STYLES = {"+": "green", "-": "red", "~": "yellow"}


def diff_flows(
    old: Annotated[Path, Argument(metavar="A", help="A YAML flow or an export.")],
    new: Annotated[Path, Argument(metavar="B", help="The flow to compare it with, in either format.")],
    exit_code: Annotated[bool, Option("--exit-code", help="Exit with status 1 if the flows differ.")] = False,
    as_json: options.JsonOption = False,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
) -> None:
    """List the nodes, connections and inputs that differ between two flows."""
    from orchestrator.engine.authoring.comparison import compare_flows
    from orchestrator.engine.loader import read_settings
    from orchestrator.recording.redaction import RecordingRedactor

    differences = compare_flows(old, new, read_settings(settings).limits, name)
    redactor = RecordingRedactor()
    redactor.collect_from_traffic([{item.name: value} for item in differences for value in (item.old, item.new)])
    if as_json:
        output.print_json(redactor.redact_secrets([{"change": item.change, **asdict(item)} for item in differences]))
    elif not differences:
        output.print_text("The flows are the same.", stderr=True)
    else:
        for line in (line for item in differences for line in _format_difference(item)):
            output.print_text((redactor.redact_secrets(line), _STYLES.get(line.lstrip()[:1], "dim")))
    if differences and exit_code:
        raise Exit(1)


def _format_difference(item: Difference) -> Iterator[str]:
    marker = _MARKERS[item.change]
    if item.subject == "node":
        yield f"{marker} node {item.node} ({item.old or item.new})"
    elif item.subject == "connection":
        yield f"{marker} connection {item.name}"
    else:
        yield f"{marker} {item.subject} {item.node}{'.' * bool(item.node)}{item.name}"
        _, _, _, *lines = [*unified_diff(_split_value(item.old), _split_value(item.new), lineterm="", n=1), "", "", ""]
        yield from ("    …" if line.startswith("@@") else f"    {line[0]} {line[1:]}" for line in lines if line)


def _split_value(value: Any) -> list[str]:
    from orchestrator.recording.file_format import to_yaml

    if value is None:
        return []
    return value.split("\n") if isinstance(value, str) else to_yaml(value).removesuffix("...\n").splitlines()

"""The `check` command, which reports a flow's problems and requirements."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options, output

if TYPE_CHECKING:
    from orchestrator.core.types.errors import Problem
    from orchestrator.core.types.requirements import Need
    from orchestrator.engine.loader import Report


def check_flows(
    flows: Annotated[list[Path], typer.Argument(metavar="FLOW...", help="Exports, YAML flows or directories.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each flow.")] = False,
    model: options.ModelOption = None,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
) -> None:
    """List a flow's problems and requirements without running it."""
    from orchestrator.engine import loader

    check_file = partial(loader.check, settings=settings, name=name, model=model)
    all_ok = True
    for path, report in chain.from_iterable(_iter_reports(source, check_file) for source in flows):
        all_ok &= report.ok
        if as_json:
            output.print_json({"ok": report.ok, **asdict(report)})
        else:
            _print_report(path, report)
            if not settings and any(need.setting and not need.met for need in report.needs):
                _warn_unread_settings(path.parent / loader.SETTINGS_FILE)
    if not all_ok:
        raise typer.Exit(2)


def _iter_reports(source: Path, check_file: Callable[[Path], Report]) -> Iterator[tuple[Path, Report]]:
    """Yield a report for each flow in `source`. Other files are skipped only if `source` is a directory."""
    from orchestrator.engine import loader

    has_flows = False
    for path in loader.list_flow_files(source):
        report = check_file(path)
        if source.is_dir() and not report.ok and report.problems[0].code == "not-a-flow":
            output.print_notice(f"Skipped {path}: {report.problems[0].cause}")
        else:
            has_flows = True
            yield path, report
    if not has_flows:
        yield source, loader.Report(None, [loader.create_no_flows_problem(source)])


def _print_report(path: Path, report: Report) -> None:
    unmet_needs = [need for need in report.needs if not need.met]
    if not report.ok:
        mark, status, color = "✗", "cannot run", "red"
    elif unmet_needs:
        mark, status, color = "✓", "valid, but has unmet requirements", "yellow"
    else:
        mark, status, color = "✓", "ready to run", "green"
    kind = f" ({report.kind})" if report.kind else ""
    output.print_text((f"{mark} ", color), (str(path), "bold"), f"{kind}: ", (status, color))
    for problem in sorted(report.problems, key=lambda problem: not problem.fatal):
        label, color = ("error", "red") if problem.fatal else ("warning", "yellow")
        parts = f"line {problem.line}" if problem.line else "", _format_node(problem), problem.cause
        _print_entry(label, color, ": ".join(filter(None, parts)), problem.fix)
    for need in report.needs:
        label, color = ("has", "green") if need.met else ("needs", "yellow")
        fix = "" if need.met or need.setting else need.fix
        _print_entry(label, color, f"{need.kind} {need.name}, for {_format_node(need)}", fix)
    _print_missing_settings(unmet_needs)


def _print_missing_settings(unmet_needs: list[Need]) -> None:
    tables: dict[str, list[str]] = {}
    for table, line in (need.setting for need in unmet_needs if need.setting):
        tables.setdefault(table, []).append(line)
    if tables:
        output.print_text(("\n# Add to orchestrator.toml, with your own values:", "dim"))
        for table, lines in tables.items():
            output.print_text(f"[{table}]", *(f"\n{line}" for line in lines), "\n")


def _warn_unread_settings(settings_file: Path) -> None:
    """Print a notice if `settings_file` exists. Settings grant permissions, so it is never read implicitly."""
    if settings_file.exists() and settings_file.resolve().parent != Path.cwd():
        output.print_notice(f"The settings next to the flow were not read. To use them, add --settings {settings_file}")


def _format_node(item: Problem | Need) -> str:
    return f'"{item.label}" ({item.node})' if item.node else ""


def _print_entry(label: str, color: str, text: str, fix: str) -> None:
    output.print_text((f"  {label:8}", color), text, (f"\n{'':10}{fix}" if fix else "", "dim"))

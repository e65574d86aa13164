"""The `replay` command, which runs recordings as regression tests."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from orchestrator.cli import options, output
from orchestrator.core.types.events import Event, Token

_WORD = re.compile(r"\s*\S+\s*|\s+")
_DIFF_STYLES = {"+": "green", "-": "red", " ": "dim"}


def replay_recordings(
    recordings: Annotated[list[Path], Argument(metavar="RECORDING...", help="Files that --record wrote.")],
    flow: Annotated[Path | None, Option(metavar="FILE", help="A flow to use instead of the recorded one.")] = None,
    update: Annotated[
        bool, Option("--update", help="Run the turns against live services and overwrite the recording.")
    ] = False,
    progress: Annotated[bool, Option("--progress", help="Show each agent's steps on stderr.")] = False,
    delay_seconds: Annotated[
        float,
        Option("--delay", metavar="SECONDS", min=0, max=10, help="With --progress, the time to wait after each word."),
    ] = 0,
    model: options.ModelOption = None,
    settings: options.SettingsOption = None,
) -> None:
    """Replay recorded turns offline and show the differences.

    No API key is required. The exit status is 1 if a request, the route or an answer differs.
    """
    from orchestrator import recording

    has_changes = False
    for path in recordings:
        if update:
            recording.update(path, flow=flow, model=model, settings=settings)
            output.print_text(("updated ", "green"), str(path))
            continue
        try:
            with _collect_and_render_events(delay_seconds) if progress else nullcontext() as listener:
                turn_count = len(recording.replay(path, flow=flow, listener=listener, model=model, settings=settings))
            output.print_text(
                ("same    ", "green"), str(path), (f" ({turn_count} turn{'s' * (turn_count != 1)})", "dim")
            )
        except recording.Changed as error:
            has_changes = True
            output.print_text(("changed ", "bold red"), str(path))
            for difference in error.differences:
                output.print_text(
                    *((f"\n{line}", _DIFF_STYLES.get(line[:1], "bold")) for line in difference.split("\n"))
                )
    if has_changes:
        output.print_text("\nIf these changes are intended, record again with --update.", stderr=True)
        raise Exit(1)


@contextmanager
def _collect_and_render_events(delay_seconds: float) -> Iterator[Callable[[Event], None]]:
    """Yield a listener, and render its events on exit, so that `delay_seconds` cannot affect the replay."""
    from orchestrator.cli.progress import ProgressRenderer

    events: list[Event] = []
    try:
        yield events.append
    finally:
        renderer = ProgressRenderer(output.create_console(stderr=True))
        with renderer.open_live_display():
            for event in events:
                if isinstance(event, Token):
                    for word in _WORD.findall(event.text):
                        renderer.handle_event(replace(event, text=word))
                        time.sleep(delay_seconds)
                else:
                    renderer.handle_event(event)

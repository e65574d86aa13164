"""Execution of a turn for a command, with output formatted for a terminal, a pipe or a JSON consumer."""

import shlex
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.apis.flowise import prediction
from orchestrator.cli import inputs, output
from orchestrator.core.types.errors import FlowError, RunError
from orchestrator.engine import loader, sync
from orchestrator.engine.flow import Flow, load
from orchestrator.engine.requests import build_request

if TYPE_CHECKING:
    from orchestrator.core.types.request import Request
    from orchestrator.core.types.result import Result

_DEFAULT_SPEECH_MODEL = "tts-1"


@dataclass(frozen=True)
class FlowOptions:
    """The command-line options that select and configure a flow."""

    path: Path
    db: str | None = None
    settings: Path | None = None
    name: str | None = None
    id: str | None = None
    model: str | None = None
    dry_run: bool = False
    record: Path | None = None

    def load_flow(self) -> Flow:
        settings = loader.read_settings(self.settings)
        db = self.db
        if self.dry_run:  # A dry run's session would otherwise be lost when this process exits.
            db = loader.resolve_database_location(
                db, settings.resolve_for_flow(self.name or loader.get_flow_name(self.path))
            )
        flow = load(
            self.path, db=db, id=self.id, settings=settings, model=self.model, dry_run=self.dry_run, name=self.name
        )
        if self.record is None:
            return flow
        from orchestrator.recording.recorder import Recorder

        return Recorder.from_flow(flow, self.path, self.name, self.record, append=True)

    def format_command(self, command: str, session: str, *extra_arguments: str) -> str:
        """Return a shell command line that runs `command` with these options and `session`."""
        arguments = ["orchestrator", command, str(self.path), "--session", session]
        for name, value in asdict(self).items():
            if value and name != "path":
                arguments += ["--dry-run"] if name == "dry_run" else [f"--{name}", str(value)]
        if self.db and "://" in self.db:  # A database URL may contain a password.
            arguments[arguments.index("--db") + 1] = "URL"
        return shlex.join([*arguments, *filter(None, extra_arguments)])


class TurnRunner:
    def __init__(self, options: FlowOptions, as_json: bool, progress: bool | None, audio: Path | None = None) -> None:
        self.options, self.flow = options, options.load_flow()
        self._as_json, self._audio = as_json, audio
        self._show_progress = sys.stderr.isatty() if progress is None else progress
        self._printed_notices: set[str] = set()
        if audio:
            self._enable_speech(audio)

    def _enable_speech(self, audio: Path) -> None:
        if not audio.parent.is_dir():
            raise FlowError(f"The --audio directory {audio.parent} does not exist.", "Create it.", code="bad-request")
        env = self.flow.environment  # Sub-flows have separate environments and produce no speech.
        speech = env.settings.speech.model_copy(
            update={"from_text": env.settings.speech.from_text or _DEFAULT_SPEECH_MODEL}
        )
        env.settings = env.settings.model_copy(update={"speech": speech})

    def check_requirements(self) -> None:
        """Raise `FlowError` for unmet requirements before the user has typed a question."""
        try:
            self.flow.check_requirements()
        except FlowError as error:
            self._add_dry_run_hint(error)
            raise

    def _add_dry_run_hint(self, error: FlowError) -> None:
        if not self.options.dry_run and all(problem.code.startswith("missing-") for problem in error.problems):
            error.add_note("To run the flow with stubs instead, add --dry-run.")

    def run_turn(self, request: Request) -> Result:
        if request.single_step and not self.flow.info.supports_single_step:
            raise FlowError(f"--step requires a workflow, but the flow's kind is {self.flow.kind!r}.", "Omit --step.")
        start_time = time.monotonic()
        try:
            result, last_step_text = (
                self._run_with_progress(request)
                if self._show_progress
                else (sync.run_sync(self.flow.execute_request(request)), "")
            )
        except RunError as error:
            self._report_partial_result(error, request)
            raise
        except FlowError as error:
            self._add_dry_run_hint(error)
            raise
        self._print_summary(result, time.monotonic() - start_time)
        if self._as_json:
            output.print_json(prediction.build_prediction_response(self.flow, request, result))
        elif not (self._show_progress and sys.stdout.isatty() and sys.stderr.isatty()):
            output.print_text(result.text)
        elif result.text != last_step_text:
            output.print_text(("Paused" if result.pending else "Answer", "bold underline"), stderr=True)
            output.print_text(result.text, "" if result.pending else "\n")
        self._save_audio(result)
        return result

    def _print_summary(self, result: Result, seconds: float) -> None:
        """Print new notices, and the duration and token usage of a run with several model calls."""
        notices = [notice for notice in result.notices if notice not in self._printed_notices]
        self._printed_notices.update(notices)
        for notice in notices:
            output.print_notice(notice)
        if self._show_progress and result.usage.calls > 1:
            from orchestrator.cli.progress import format_run_usage

            output.print_text((format_run_usage(seconds, result.usage), "dim"), stderr=True)
        if self._show_progress and (notices or result.usage.calls > 1):
            output.print_text(stderr=True)

    def _run_with_progress(self, request: Request) -> tuple[Result, str]:
        """Execute `request` with a live display, and return the result and the text of the last step."""
        from orchestrator.cli.progress import ProgressRenderer

        renderer, results = ProgressRenderer(output.create_console(stderr=True)), []
        with renderer.open_live_display(), closing(self.flow.stream_request(request)) as events:
            for event in events:
                renderer.handle_event(event)
                if event.type == "done":
                    results.append(event.result)
        return results[0], renderer.last_step_text

    def _report_partial_result(self, error: RunError, request: Request) -> None:
        """Print the steps that a failed run completed, and add a note to `error` on how to resume."""
        if not (result := error.result) or not result.steps:
            return
        if self._as_json:
            error.response = prediction.build_partial_response(self.flow, request, result)
            return
        if not self._show_progress:
            from orchestrator.cli.progress import ProgressRenderer

            ProgressRenderer(output.create_console(stderr=True)).render_steps(
                step for step in result.steps if step.status == "finished"
            )
        if request.session or request.chat_id or self.flow.get_default_session(request):
            error.add_note(f"To resume the run:\n  {self.options.format_command('resume', result.session)}")
        else:
            error.add_note("Pass --session ID to make a failed run resumable.")

    def _save_audio(self, result: Result) -> None:
        if self._audio and result.audio:
            inputs.write_bytes(self._audio, result.audio)
        elif self._audio:
            output.print_notice(f"The result has no audio, so {self._audio} was not written.")

    def run_single_turn(self, request: Request) -> None:
        """Execute `request` for `run` or `resume`. Prompt at single-step pauses, and leave other pauses open."""
        result = self.run_turn(request)
        while (pending := result.pending) and not self._as_json:
            from orchestrator.cli import pauses

            pauses.print_pause_details(pending, self.flow.info)
            reply = None
            if pending.kind == "step" and sys.stdin.isatty():
                with suppress(EOFError, KeyboardInterrupt):
                    reply = pauses.prompt_for_answer(pending)
            if reply is None:
                step_option = "--step" if request.single_step else ""
                lines = [
                    self.options.format_command("resume", result.session, step_option, answer)
                    for answer in pauses.list_example_answers(pending)
                ]
                output.print_text(
                    ("\nThe run is paused. To resume it:", "yellow"), *(f"\n  {line}" for line in lines), stderr=True
                )
                return
            result = self.run_turn(build_request(session=result.session, reply=reply, single_step=True))

"""The `run` and `resume` commands, each of which executes one turn."""

import sys
from pathlib import Path
from typing import Annotated
from uuid import uuid4

from typer import Argument, Option

from orchestrator.cli import inputs, options
from orchestrator.core.types.errors import FlowError


def run_flow(
    flow: options.FlowArgument,
    question: Annotated[str | None, Argument(metavar="QUESTION", help="Defaults to stdin.")] = None,
    session: options.SessionOption = None,
    var: options.VariablesOption = None,
    upload: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Text, an image, audio or a document. May be repeated.")
    ] = None,
    request: Annotated[
        Path | None, Option(metavar="FILE", help="The body of a Flowise Prediction API request; - is stdin.")
    ] = None,
    dry_run: options.DryRunOption = False,
    model: options.ModelOption = None,
    as_json: options.JsonOption = False,
    progress: options.ProgressOption = None,
    step: options.StepOption = False,
    record: options.RecordOption = None,
    audio: options.AudioOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
    id: options.IdOption = None,
) -> None:
    """Run a flow with one question.

    The answer is printed to stdout, and each agent's steps are streamed to stderr.
    """
    from orchestrator.apis.flowise.prediction import PredictionRequest
    from orchestrator.cli.turn_runner import FlowOptions, TurnRunner
    from orchestrator.engine.requests import build_request

    if request and question is not None:
        raise FlowError("QUESTION and --request cannot both be specified.", "Pass only one.", code="bad-request")
    runner = TurnRunner(FlowOptions(flow, db, settings, name, id, model, dry_run, record), as_json, progress, audio)
    limits = runner.flow.settings.limits
    if request:
        base_request = PredictionRequest.from_body(inputs.read_request_body(request, limits.upload_mb)).to_request()
    else:
        if question == inputs.STDIN or (question is None and not sys.stdin.isatty()):
            question = inputs.read_stdin_text(limits.upload_mb)
        elif question is None and not (var or upload or step):
            raise FlowError("QUESTION is missing.", "Pass it after FLOW or on stdin, or use `orchestrator chat`.")
        # A JSON response includes a session id, so that session must be stored for later requests.
        base_request = build_request(question=question, chat_id=str(uuid4()) if as_json and not dry_run else None)
    option_fields = {
        "vars": base_request.vars | inputs.parse_variables(var),
        "uploads": [*base_request.uploads, *(inputs.read_upload(path, limits) for path in upload or ())],
        "single_step": step,
    }
    session_fields = {"session": session, "chat_id": session} if session else {}
    runner.run_single_turn(build_request(**dict(base_request) | option_fields | session_fields))


def resume_run(
    flow: options.FlowArgument,
    session: Annotated[str, Option("--session", "-s", metavar="ID", help="The session to resume.")],
    answer: Annotated[
        str | None, Argument(metavar="ANSWER", help="approve or reject, an option, or a form's fields as JSON.")
    ] = None,
    feedback: Annotated[str, Option(metavar="TEXT", help="Feedback to send to the agent with the answer.")] = "",
    to: Annotated[str, Option(metavar="NODE", help="The pause to answer, if several are open.")] = "",
    dry_run: options.DryRunOption = False,
    model: options.ModelOption = None,
    as_json: options.JsonOption = False,
    progress: options.ProgressOption = None,
    step: options.StepOption = False,
    record: options.RecordOption = None,
    audio: options.AudioOption = None,
    db: options.DatabaseOption = None,
    settings: options.SettingsOption = None,
    name: options.NameOption = None,
    id: options.IdOption = None,
) -> None:
    """Answer a pause, or resume an interrupted run.

    Completed steps are not repeated.
    """
    from orchestrator.cli.turn_runner import FlowOptions, TurnRunner
    from orchestrator.engine.requests import build_request

    runner = TurnRunner(FlowOptions(flow, db, settings, name, id, model, dry_run, record), as_json, progress, audio)
    if answer == inputs.STDIN:
        answer = inputs.read_stdin_text(runner.flow.settings.limits.upload_mb)
    reply = {"answer": answer, "feedback": feedback, "to": to}
    runner.run_single_turn(build_request(session=session, reply=reply, single_step=step))

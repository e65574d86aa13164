"""The `new` command, which writes a small flow to start from."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from orchestrator.cli import output
from orchestrator.core.types.errors import FlowError

_HEADER = """\
flow: 1
nodes:
  model: {type: chatOpenAI, inputs: {modelName: gpt-4o-mini}}
"""
_TEMPLATES = {
    "team": """\
  memory: {type: agentMemory}
  calculator: {type: calculator}

  # The supervisor selects one worker at a time, until the request is met.
  supervisor:
    type: supervisor
    inputs:
      model: {ref: model}
      agentMemory: {ref: memory}

  researcher:
    type: worker
    inputs:
      workerName: Researcher
      supervisor: {ref: supervisor}
      tools: [{ref: calculator}]
      workerPrompt: |
        Gather the facts that the request needs. Use the calculator for arithmetic.

  writer:
    type: worker
    inputs:
      workerName: Writer
      supervisor: {ref: supervisor}
      workerPrompt: |
        Write a short answer from the researcher's facts.
""",
    "pipeline": """\
  memory: {type: agentMemory}

  # `next` names the step that follows.
  start:
    type: seqStart
    inputs:
      model: {ref: model}
      agentMemory: {ref: memory}
    next: writer

  writer:
    type: seqAgent
    inputs:
      agentName: Writer
      systemMessagePrompt: |
        Draft an answer to the request.
    next: editor

  editor:
    type: seqAgent
    inputs:
      agentName: Editor
      systemMessagePrompt: |
        Correct and shorten the draft. Reply with the final text alone.
    next: end

  end: {type: seqEnd}
""",
    "chat": """\
  memory: {type: bufferMemory}

  chat:
    type: conversationChain
    inputs:
      model: {ref: model}
      memory: {ref: memory}
      systemMessagePrompt: |
        You are a helpful assistant. Answer briefly.
""",
}


def create_flow_file(
    kind: Annotated[Literal["team", "pipeline", "chat"], Argument(metavar="KIND", help="team, pipeline or chat.")],
    name: Annotated[str, Argument(metavar="NAME", help="The flow's name or path. The file is NAME.yaml.")],
) -> None:
    """Write a small YAML flow that runs."""
    path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    if path.name.startswith(".") or name.lower().endswith(".json"):
        raise FlowError(f"{name!r} is not a name for a YAML flow.", "Pass a name such as `support`.")
    try:
        # Files that differ only in these suffixes are one flow, with one set of sessions.
        for existing_path in filter(Path.exists, map(path.with_suffix, (".yaml", ".yml", ".json"))):
            raise FlowError(f"{existing_path} already exists.", "Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(_HEADER + _TEMPLATES[kind])
    except OSError as error:
        raise FlowError(f"{path} cannot be written: {error.strerror}.", "Check the path.") from None
    command = shlex.join(["orchestrator", "run", str(path), "Hello", "--dry-run"])
    output.print_text(("wrote ", "green"), str(path))
    output.print_text(f"To run it with stubs, which need no API key:\n  {command}", stderr=True)

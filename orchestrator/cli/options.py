"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

FlowArgument = Annotated[Path, Argument(metavar="FLOW", help="A Flowise or FastGPT export.")]
DatabaseOption = Annotated[
    str | None, Option("--db", metavar="PATH", help="The session database. Defaults to orchestrator.db.")
]
SettingsOption = Annotated[
    Path | None, Option("--settings", metavar="FILE", help="The settings file. Defaults to ./orchestrator.toml.")
]
NameOption = Annotated[
    str | None, Option("--name", metavar="NAME", help="The flow to select from a file that contains several.")
]
IdOption = Annotated[
    str | None,
    Option("--id", metavar="ID", help="The flow id that sessions are stored under. Defaults to the flow's path."),
]
ModelOption = Annotated[
    str | None, Option("--model", metavar="PROVIDER:NAME", help="Use this model in every model node.")
]
DryRunOption = Annotated[bool, Option("--dry-run", help="Replace models and services with stubs. Requires no API key.")]
JsonOption = Annotated[bool, Option("--json", help="Print the result or the error as JSON.")]
SessionOption = Annotated[str | None, Option("--session", "-s", metavar="ID", help="The session to start or continue.")]
VariablesOption = Annotated[
    list[str] | None, Option("--var", metavar="NAME=VALUE", help="A global variable. May be repeated.")
]
AudioOption = Annotated[
    Path | None, Option("--audio", metavar="FILE", dir_okay=False, help="Save the answer as speech in an MP3 file.")
]
RecordOption = Annotated[
    Path | None, Option("--record", metavar="FILE", dir_okay=False, help="Append the turn to a recording for `replay`.")
]
StepOption = Annotated[bool, Option("--step", help="Run a workflow one layer of nodes at a time.")]
ProgressOption = Annotated[
    bool | None,
    Option("--progress/--quiet", help="Show each agent's steps on stderr. Enabled by default in a terminal."),
]

"""The YAML file format of a recording."""

import os
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.core.runtime.environment import CallKind
from orchestrator.core.types.errors import FlowError
from orchestrator.engine.loader import describe_validation_errors

VERSION = 1
MALFORMED_FIX = "Undo the edit, or record it again."


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class RecordedFailure(_StrictModel):
    code: str
    cause: str
    fix: str = ""


class RecordedCall(_StrictModel):
    """An external call and its outcome."""

    kind: CallKind
    node: str = ""
    agent: str = ""
    request: dict[str, Any] = {}
    reply: Any = None
    failure: RecordedFailure | None = None
    cancelled: bool = False


class RecordedTurn(_StrictModel):
    request: dict[str, Any]
    calls: list[RecordedCall] = []
    """The external calls, in order of completion."""
    route: list[str] = []
    answer: str = ""
    error: str = ""


class Recording(_StrictModel):
    recording: Literal[1]
    flow: str
    """The flow's path, relative to the recording's directory."""
    name: str | None = None
    id: str | None = None
    turns: list[RecordedTurn] = []

    @classmethod
    def from_file(cls, path: Path) -> Recording:
        try:
            data = yaml.safe_load(path.read_bytes())
        except OSError as error:
            raise FlowError(f"{path} cannot be read: {error.strerror}.", "Check the path.", code="no-file") from None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise FlowError(f"{path} is not a recording: {error}.", MALFORMED_FIX, code="recording") from None
        if not isinstance(data, dict) or "recording" not in data:
            raise FlowError(f"{path} is not a recording.", "Pass a file that --record wrote.", code="recording")
        if data["recording"] != VERSION:
            cause = f"{path} is a recording of format {data['recording']}, and this version reads format {VERSION}."
            raise FlowError(cause, "Upgrade, or record it again.", code="recording")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise FlowError.from_problems(
                describe_validation_errors(error, f"In {path}, the entry", "recording")
            ) from None

    def write_file(self, path: Path) -> None:
        temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            temporary_path.write_text(to_yaml(self.model_dump(exclude_defaults=True)), "utf-8", newline="\n")
            temporary_path.replace(path)
        except OSError as error:
            raise FlowError(f"{path} cannot be written: {error.strerror}.", "Check the path.") from None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # YAML preserves these Unicode line breaks only inside double quotes.
        style = '"' if any(character in data for character in "\x85\u2028\u2029") else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=116)

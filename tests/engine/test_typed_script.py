"""A script that uses only the package's exports passes strict mypy."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
from typing import assert_type

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from orchestrator import Done, Event, Limits, Result, ResumeOptions, Source, Token, ToolUse, load


class Report(BaseModel):
    title: str


def describe_event(event: Event) -> str:
    if isinstance(event, Token):
        return event.text
    return event.result.text if isinstance(event, Done) else event.type


async def run_team(model: BaseChatModel) -> Report:
    flow = load("team.json", model=model)
    plain: Result = flow.run("Go", context=object(), limits=Limits(run_seconds=30), config={"tags": ["a"]})
    assert_type(plain.tools, list[ToolUse])
    assert_type(plain.sources, list[Source])
    assert_type(flow.as_tool(), BaseTool)
    assert_type(flow.run("Go", output_type=Report).output, Report)
    assert_type(flow.run("Go", output_type=list[Report]).output, list[Report])
    options: ResumeOptions = {"feedback": "Fine."}
    print(*map(describe_event, flow.stream_resume("approve", session="ada", **options)))
    async for event in flow.astream("Go", output_type=Report):
        describe_event(event)
    flow.run("Go", limits=30)  # type: ignore[arg-type]
    return (await flow.aresume("approve", session="ada", output_type=Report)).output
"""


@pytest.mark.slow
def test_script_passes_strict_mypy():
    command = [sys.executable, "-m", "mypy", "--strict", "-c", SCRIPT]

    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert process.returncode == 0, process.stdout

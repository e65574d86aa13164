"""Sessions can be listed one page at a time."""

import json

import pytest

from orchestrator import FlowError, load
from orchestrator.cli import main
from tests.support.flowise import build_chat


@pytest.fixture
def flow(model):
    flow = load(build_chat().to_export(), db="sessions.db", id="chat")
    for name in "abcde":
        flow.run("Hello", session=name)
    return flow


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "edcba"), ({"limit": 2}, "ed"), ({"limit": 2, "offset": 4}, "a"), ({"offset": 3}, "ba"), ({"limit": 0}, "")],
)
def test_page_has_the_selected_sessions(flow, options, expected):
    assert "".join(summary.id for summary in flow.sessions.list(**options)) == expected


def test_negative_offset_is_refused(flow):
    with pytest.raises(FlowError, match="must not be negative"):
        flow.sessions.list(offset=-1)


def test_command_lists_the_latest_sessions(flow, capsys):
    assert main(["sessions", "list", "--db", "sessions.db", "--limit", "2", "--json"]) == 0
    assert [entry["session"] for entry in json.loads(capsys.readouterr().out)] == ["e", "d"]

"""Untrusted text cannot make JSON5, a schema pattern or a JSONPath run without a bound."""

import pytest

from orchestrator.core.llm.json_schema import create_schema_validator
from orchestrator.core.llm.structured_output import extract_json
from orchestrator.core.sandbox import json_path, worker_process
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.javascript_values import parse_lenient_json
from orchestrator.nodes.fastgpt.http import query_json_path

BACKTRACKING_TEXT = "a" * 80 + "!"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{a: 'x\r\ny', // it's a comment\n b: 1,}", {"a": "x\r\ny", "b": 1}),
        (r"['\ud83d', '\ud83d\ude00', '\\ud83d']", ["\ud83d", "😀", r"\ud83d"]),
        ("['a\\\nb', /* \" */\n 'http://c']", ["ab", "http://c"]),
    ],
)
def test_json5_strings_are_preserved(text, expected):
    assert parse_lenient_json(text) == expected


def test_deeply_nested_json5_is_refused():
    with pytest.raises(ValueError, match="nested too deeply"):
        parse_lenient_json("{a:" * 5_000)


def test_long_reply_is_parsed_but_not_repaired():
    value = "a" * 100_000
    assert extract_json(f'```json\n["{value}"]\n```') == [value]
    assert extract_json(f"['{value}',") is None


def test_deeply_nested_reply_contains_no_json():
    assert extract_json("[" * 90_000) is None


async def test_script_past_the_concurrency_limit_is_refused(monkeypatch):
    monkeypatch.setattr(worker_process, "MAX_SCRIPTS", 1)
    with worker_process.open_channel(), pytest.raises(RunError, match="already running"), worker_process.open_channel():
        pass


def test_pattern_timeout_invalidates_only_that_value():
    find_error = create_schema_validator({"pattern": "^(a|aa)+$"})
    assert "took more than 0.25 seconds" in find_error(BACKTRACKING_TEXT)
    assert find_error("aaa") is None
    assert "does not match" in find_error("b")


@pytest.mark.slow
def test_backtracking_json_path_is_refused(monkeypatch):
    path = "$[?(@.name =~ /(a|aa)+/)].name"
    assert query_json_path([{"name": "aa"}, {"name": "b"}], path) == ["aa"]
    monkeypatch.setattr(json_path, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(RunError, match=r"exceeded 0\.2 seconds"):
        query_json_path([{"name": BACKTRACKING_TEXT}], path)

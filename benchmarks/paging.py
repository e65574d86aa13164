"""This benchmark measures whether a page of sessions or messages gets slower as the database grows."""

import contextlib
import json
import os
import sqlite3
import statistics
import subprocess
import tempfile
import time
import urllib.request
from functools import partial
from pathlib import Path

from benchmarks import flows, model_server
from benchmarks.command_line import EXECUTABLE
from benchmarks.measurement import Table, build_environment, format_ratio, require_correct
from benchmarks.server import start_orchestrator

TURN_COUNTS, TURNS_PER_SESSION, PAGE_SIZE = (1_000, 100_000), 10, 50


def _copy_rows(connection, table, session_count, expressions):
    """Replace the rows of `table` with `session_count` copies, in which `expressions` give the changed columns."""
    columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(({"session": "'s' || copy"} | expressions).get(column, column) for column in columns)
    numbers = "WITH RECURSIVE copies(copy) AS (SELECT 1 UNION ALL SELECT copy + 1 FROM copies WHERE copy < ?)"
    connection.execute(f"{numbers} INSERT INTO {table} SELECT {values} FROM copies, {table}", [session_count])
    connection.execute(f"DELETE FROM {table} WHERE session = 'original'")


def _create_database(directory, turn_count):
    """Store one real session in `directory`, copy it until there are `turn_count` turns, and return the flow."""
    from orchestrator import load

    (path := Path(directory, "chat.json")).write_text(json.dumps(flows.build_chain()))
    flow = load(path, db=Path(directory, "memory.db"))
    for _ in range(TURNS_PER_SESSION):
        flow.run("ask", session="original")
    session_count = turn_count // TURNS_PER_SESSION
    with contextlib.closing(sqlite3.connect(flow.location)) as connection, connection:
        _copy_rows(connection, "canvas_sessions", session_count, {"updated": "updated - copy"})
        _copy_rows(connection, "canvas_turns", session_count, {"created": "created - copy", "id": "id || copy"})
    return flow


def _fetch_json(url):
    with urllib.request.urlopen(url) as response:
        return json.load(response)


def _build_readers(flow, base_url):
    """Return, by name, a function that reads one page and returns its entries."""
    command = [EXECUTABLE, "sessions", "list", "--db", flow.location, "--limit", str(PAGE_SIZE), "--json"]
    messages_url = f"{base_url}/api/v1/chatmessage/chat?order=DESC&page=1&limit={PAGE_SIZE}"
    return {
        "Sessions, Python": partial(flow.sessions.list, limit=PAGE_SIZE),
        "Sessions, command line": lambda: json.loads(subprocess.check_output(command)),
        "Sessions, HTTP": lambda: _fetch_json(f"{base_url}/page/flows/chat/sessions")["sessions"],
        "Messages, HTTP": partial(_fetch_json, messages_url),
    }


def _time_page(read_page):
    start_time = time.perf_counter()
    entries = read_page()
    require_correct(len(entries) == PAGE_SIZE, entries)
    return (time.perf_counter() - start_time) * 1000


def measure_paging():
    with model_server.start_model_server() as url, contextlib.ExitStack() as stack:
        readers = []
        for turn_count in TURN_COUNTS:
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            os.environ |= build_environment(url, directory)
            flow = _create_database(directory, turn_count)
            server = stack.enter_context(start_orchestrator([Path(directory, "chat.json")], url))
            readers.append(_build_readers(flow, server.urls[0].partition("/api/")[0]))
        rows = []
        for name in readers[0]:
            samples = [[_time_page(by_name[name]) for by_name in readers] for _ in range(11)]
            small_ms, large_ms = map(statistics.median, zip(*samples, strict=True))
            rows.append([name, small_ms, large_ms, format_ratio(large_ms / small_ms, maximum=1.5)])
    return Table(f"Milliseconds per page of {PAGE_SIZE}", ["Page", "1,000 turns", "100,000 turns", "Growth"], rows)

"""These benchmarks compare the server with Flowise: one process each, the same flows, and 10 concurrent requests."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import aiohttp
import psutil

from benchmarks import flows, model_server
from benchmarks.command_line import EXECUTABLE
from benchmarks.measurement import (
    ROUND_COUNT,
    Table,
    build_environment,
    format_ratio,
    get_cpu_seconds,
    require_correct,
    run_concurrently,
)

# Each entry has a name, an export, the final agent, and the target ratios for plain and for streamed requests.
# The team with memory has no target, because Flowise cannot save a team's memory under load.
WORKLOADS = [
    ("Chain", flows.build_chain(), "chat", 2, 2),
    ("Tool agent", flows.build_agent(), "agent", None, None),
    ("Team of 3", flows.build_team(memory=False), "w3", 5, 2),
    ("Agentflow V2 team of 3", flows.build_agentflow(), "w3", 5, 2),
    ("Team of 3 with memory", flows.build_team(), "w3", None, None),
]
ROWS = [(*workload, streamed) for workload in WORKLOADS for streamed in (False, True)]


class Server(NamedTuple):
    pid: int
    urls: tuple[str, ...]
    startup_seconds: float


def _save_flows(directory):
    """Write a flow file for each row. Its models stream only if its requests do, which costs Flowise less CPU."""
    paths = []
    for number, (_, export, *_, streamed) in enumerate(ROWS):
        text = json.dumps(export).replace('"modelName"', f'"streaming": {json.dumps(streamed)}, "modelName"')
        paths.append(Path(directory, f"flow{number}.json"))
        paths[-1].write_text(text)
    return paths


@contextlib.contextmanager
def _start_process(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def start_orchestrator(paths, model_url):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    directory, base_url, start_time = paths[0].parent, f"http://127.0.0.1:{port}/api/v1", time.monotonic()
    command = [EXECUTABLE, "serve", directory, "--port", str(port), "--db", directory / "memory.db"]
    with _start_process(
        command, env=os.environ | build_environment(model_url, str(directory)), stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{base_url}/ping"):
                break
            time.sleep(0.02)
        yield Server(
            process.pid, tuple(f"{base_url}/prediction/{path.stem}" for path in paths), time.monotonic() - start_time
        )


@contextlib.contextmanager
def _start_flowise(launcher, paths, model_url):
    """Start Flowise with `launcher`, which must print each flow's URL and then `READY pid=N startup_s=S`."""
    with _start_process(
        [sys.executable, launcher, "--model-url", model_url, *paths], stdout=subprocess.PIPE
    ) as process:
        urls = tuple(process.stdout.readline().strip() for _ in paths)
        pid, startup_seconds = re.match(r"READY pid=(\d+) startup_s=([\d.]+)", process.stdout.readline()).groups()
        yield Server(int(pid), urls, float(startup_seconds))


class LoadResult(NamedTuple):
    cpu_ms: float
    failure_rate: float
    """The fraction of requests that failed."""
    resident_mb: float


async def _measure_load(servers, row_index):
    """Send interleaved load to `servers`. CPU time is read after the last round, so it includes deferred work."""
    name, _, final_agent, *_, streamed = ROWS[row_index]
    count = 10 if streamed else 30
    round_count = 3 if "memory" in name else ROUND_COUNT // 2 if streamed else ROUND_COUNT * 2
    expected = model_server.build_reply(final_agent)
    answers = {server: [] for server in servers}

    async def send_question(http, server):
        body = {"question": "ask", "chatId": str(uuid4()), "streaming": streamed}
        async with http.post(server.urls[row_index], json=body) as response:
            answers[server].append(_parse_answer(await response.text(), response.content_type))

    async def run_rounds(round_count):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(keepalive_timeout=4)) as http:
            for server in servers * round_count:
                await run_concurrently(partial(send_question, http, server), count, 10)
        return [get_cpu_seconds(server.pid) for server in servers]

    results = []
    for server, start_seconds, end_seconds in zip(
        servers, await run_rounds(min(round_count, 4)), await run_rounds(round_count), strict=True
    ):
        require_correct(expected in answers[server], answers[server][0])
        failure_rate = 1 - answers[server].count(expected) / len(answers[server])
        resident_mb = psutil.Process(server.pid).memory_info().rss / 2**20
        results.append(
            LoadResult((end_seconds - start_seconds) / (count * round_count) * 1000, failure_rate, resident_mb)
        )
    return results


def _parse_answer(body, content_type):
    if content_type != "text/event-stream":
        return json.loads(body).get("text", body)
    events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data:")]
    return "".join(event["data"] for event in events if event["event"] in ("token", "error"))


def _build_row(name, values, target, failure_rate=0):
    if len(values) == 1:
        return [name, *values]
    suffix = f"; {failure_rate:.0%} of Flowise's failed" if failure_rate else ""
    return [name, *values, format_ratio(values[1] / values[0], minimum=target) + suffix]


def measure_server(flowise_launcher=None):
    with (
        model_server.start_model_server() as url,
        tempfile.TemporaryDirectory() as directory,
        contextlib.ExitStack() as stack,
    ):
        paths = _save_flows(directory)
        servers = [stack.enter_context(start_orchestrator(paths, url))]
        if flowise_launcher:
            servers.append(stack.enter_context(_start_flowise(flowise_launcher, paths, url)))
        row_results = [asyncio.run(_measure_load(servers, row_index)) for row_index in range(len(ROWS))]
    rows = []
    for (name, *_, plain_target, streamed_target, streamed), results in zip(ROWS, row_results, strict=True):
        require_correct(
            not results[0].failure_rate, f"{results[0].failure_rate:.1%} of the requests for {name!r} failed"
        )
        title, target = (f"{name}, streamed", streamed_target) if streamed else (name, plain_target)
        rows.append(
            _build_row(f"{title}: CPU ms", [result.cpu_ms for result in results], target, results[-1].failure_rate)
        )
    peaks = [max(result.resident_mb for result in server_results) for server_results in zip(*row_results, strict=True)]
    rows += [
        _build_row("Resident MB under load", peaks, 5),
        _build_row("Seconds to start", [server.startup_seconds for server in servers], 2),
    ]
    return Table("Over HTTP", ["", "ours", "Flowise", "Flowise / ours"][: len(rows[0])], rows)

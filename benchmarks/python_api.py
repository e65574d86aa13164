"""These benchmarks compare runs through the Python API with the same workloads hand-written on LangGraph."""

import contextlib
import gc
import itertools
import json
import os
import statistics
import time
from typing import NamedTuple
from uuid import uuid4

import aiohttp
import psutil

from benchmarks import model_server
from benchmarks.frameworks import AGNO, TEAMS
from benchmarks.implementations import LANGGRAPH, LANGGRAPH_EXIT, ORCHESTRATOR, ORCHESTRATOR_SYNC, open_client
from benchmarks.measurement import (
    ROUND_COUNT,
    Table,
    format_ratio,
    measure_cpu_ms,
    require_correct,
    run_concurrently,
    run_interleaved,
)

IMPLEMENTATIONS = [ORCHESTRATOR, LANGGRAPH]
TEAM_TARGETS = {AGNO: (2, 3), LANGGRAPH: (4, 5)}
"""The minimum ratios of a plain and of a streamed team run."""
SOCKET_READER = "a bare socket reader"


class Case(NamedTuple):
    name: str
    workload: str
    options: dict
    final_agent: str
    """The name of the agent whose reply is the answer."""
    run_count: int = 30
    """The number of runs in each round."""
    concurrency: int = 10
    message_size: int = 0
    """The bytes in the question and in each reply. With 0, the question has 1 KB and a reply has 100 words."""
    has_target: bool = False


CASES = [
    Case("Chain", "chain", {}, "chat", 100, has_target=True),
    Case("Tool agent", "agent", {}, "agent"),
    Case("Retrieval, 100 chunks", "retrieval", {}, "chat"),
    Case("Team of 3", "team", {}, "w3"),
    Case("Pipeline of 3", "sequential", {}, "w3", has_target=True),
    Case("FastGPT workflow of 3", "workflow", {}, "w3"),
    Case("Agentflow V2 team of 3", "agentflow", {}, "w3"),
    Case("Team of 3, one run at a time", "team", {}, "w3", 10, 1, has_target=True),
    Case("Pipeline of 3 with JavaScript", "sequential", {"javascript": True}, "w3", has_target=True),
]
TEAM_CASE = CASES[3]
LARGE_CASES = [
    Case("Team of 30", "team", {"worker_count": 30}, "w30", 10, has_target=True),
    Case("Pipeline of 30", "sequential", {"step_count": 30}, "w30", 10, has_target=True),
    Case("FastGPT workflow of 30", "workflow", {"step_count": 30}, "w30", 10),
    Case("Retrieval, 1,000 chunks", "retrieval", {"chunk_count": 1000}, "chat", 30),
    Case("Chain, 1 MB messages", "chain", {}, "chat", 10, message_size=2**20, has_target=True),
    Case("Team of 3, 1 MB messages", "team", {}, "w3", 10, message_size=2**20, has_target=True),
]


def _create_checked_run(send_question, case, streamed, session=None):
    """Return a coroutine function that runs `case` once and checks the answer."""
    question = "ask " + "q " * ((case.message_size or 1024) // 2)
    expected = model_server.build_reply(case.final_agent, case.message_size)

    async def run():
        tokens = []
        answer = await send_question(question, session or str(uuid4()), tokens.append if streamed else None)
        require_correct("".join(tokens).endswith(expected) if streamed else answer == expected, answer or tokens)

    return run


async def _sample_cpu(directory, implementation, case, streamed):
    async with open_client(implementation, case.workload, case.options, f"{directory}/memory.db") as send_question:
        while True:
            yield await measure_cpu_ms(
                _create_checked_run(send_question, case, streamed),
                case.concurrency if streamed else case.run_count,
                case.concurrency,
            )


def _build_cpu_table(title, cases, *, streamed, target):
    rows = []
    for case in cases:
        round_count = 3 if streamed or case in LARGE_CASES else ROUND_COUNT
        with model_server.start_model_server(reply_size=case.message_size) as url:
            costs = run_interleaved(
                url, [(_sample_cpu, implementation, case, streamed) for implementation in IMPLEMENTATIONS], round_count
            )
        rows.append([case.name, *costs, format_ratio(costs[1] / costs[0], minimum=target if case.has_target else None)])
    return Table(title, ["Work", *IMPLEMENTATIONS, "LangGraph / ours"], rows)


def measure_team_runs():
    implementations = [ORCHESTRATOR, ORCHESTRATOR_SYNC, LANGGRAPH, LANGGRAPH_EXIT, *TEAMS]
    with model_server.start_model_server() as url:
        plain_costs, streamed_costs = (
            run_interleaved(url, [(_sample_cpu, name, TEAM_CASE, streamed) for name in implementations], round_count)
            for streamed, round_count in ((False, ROUND_COUNT), (True, ROUND_COUNT // 2))
        )
    rows = []
    for name, plain, streamed in zip(implementations, plain_costs, streamed_costs, strict=True):
        plain_target, streamed_target = TEAM_TARGETS.get(name, (None, None))
        plain_ratio = format_ratio(plain / plain_costs[0], minimum=plain_target)
        rows.append([name, plain, plain_ratio, streamed, format_ratio(streamed / streamed_costs[0], streamed_target)])
    columns = ["Implementation", "Plain", "Against ours", "Streamed", "Against ours"]
    return Table("CPU ms per run of a team of 3", columns, rows)


def measure_plain_runs():
    cases = [case for case in CASES + LARGE_CASES if case != TEAM_CASE]
    return _build_cpu_table("CPU ms per run with memory", cases, streamed=False, target=2)


def measure_streamed_runs():
    cases = [case for case in CASES[:8] if case != TEAM_CASE]
    return _build_cpu_table("CPU ms per streamed run, 5 ms between words", cases, streamed=True, target=5)


async def _read_raw_stream(question, session, on_token):
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    async with aiohttp.ClientSession() as http, http.post(url, data="[clock]") as response:
        async for line in response.content:
            if b"content" in line:
                on_token(json.loads(line[5:])["choices"][0]["delta"]["content"])


async def _sample_token_delays(directory, implementation):
    delays = []
    client = open_client(implementation, "chain", {"prompt": "[clock]"}, f"{directory}/memory.db")
    async with contextlib.nullcontext(_read_raw_stream) if implementation == SOCKET_READER else client as send_question:
        while True:
            delays.clear()
            await send_question(
                "ask", str(uuid4()), lambda token: delays.append((time.monotonic() - float(token)) * 1000)
            )
            require_correct(
                len(delays) == model_server.TIMESTAMP_TOKEN_COUNT,
                f"{len(delays)} tokens instead of {model_server.TIMESTAMP_TOKEN_COUNT}",
            )
            yield [statistics.median(delays), statistics.quantiles(delays, n=100)[98]]


def measure_token_latency():
    callers = [SOCKET_READER, ORCHESTRATOR, ORCHESTRATOR_SYNC, LANGGRAPH]
    with model_server.start_model_server() as url:
        delays = run_interleaved(url, [(_sample_token_delays, caller) for caller in callers], round_count=3)
    rows = [
        [caller, *percentiles, None if caller == SOCKET_READER else percentiles[0] - delays[0][0]]
        for caller, percentiles in zip(callers, delays, strict=True)
    ]
    return Table(
        "A token, from the model's socket to the caller, in ms (target: under 1 added)",
        ["Caller", "Median", "99th percentile", "Added"],
        rows,
    )


async def _sample_turn_cost(directory, implementation, turn_number):
    """Yield the CPU milliseconds per turn. The five measured rounds are the turns around `turn_number`."""
    async with open_client(implementation, "chain", {}, f"{directory}/memory.db") as send_question:
        await run_concurrently(_create_checked_run(send_question, CASES[0], False), 50, 1)
        # LangGraph needs about 15 seconds to build one long session, so it gets 1 session instead of 20.
        count = 1 if implementation == LANGGRAPH and turn_number > 5 else 20
        sessions = itertools.cycle(
            [_create_checked_run(send_question, CASES[0], False, str(number)) for number in range(count)]
        )
        await run_concurrently(lambda: next(sessions)(), count * (turn_number - 4), 1)
        while True:
            yield await measure_cpu_ms(lambda: next(sessions)(), count)


def measure_long_session():
    rows = []
    with model_server.start_model_server() as url:
        for implementation in (ORCHESTRATOR, LANGGRAPH):
            early_cost, late_cost = run_interleaved(
                url, [(_sample_turn_cost, implementation, turn_number) for turn_number in (5, 500)], round_count=5
            )
            growth = format_ratio(late_cost / early_cost, maximum=1.5 if implementation == ORCHESTRATOR else None)
            rows.append([implementation, early_cost, late_cost, growth])
    return Table("CPU ms per turn with window memory", ["", "Turn 5", "Turn 500", "500 / 5"], rows)


async def _sample_throughput(directory, implementation, case):
    async with open_client(implementation, case.workload, case.options, f"{directory}/memory.db") as send_question:
        for count in itertools.chain([1], itertools.repeat(case.run_count)):
            start_time = time.perf_counter()
            cost = await measure_cpu_ms(_create_checked_run(send_question, case, False), count, case.concurrency)
            yield [count / (time.perf_counter() - start_time), cost]


def measure_throughput():
    rows = []
    cases = [(Case("Chain", "chain", {}, "chat", 2000, 500), 1), (Case("Team of 3", "team", {}, "w3", 1000, 500), 7)]
    for case, call_count in cases:
        with model_server.start_model_server(delay=1) as url:
            (rate, cpu_ms), (baseline_rate, baseline_cpu_ms) = run_interleaved(
                url, [(_sample_throughput, name, case) for name in (ORCHESTRATOR, LANGGRAPH)], 1
            )
        ratio = format_ratio(rate / baseline_rate, minimum=2)
        rows.append([case.name, 500 / call_count, rate, baseline_rate, ratio, cpu_ms, baseline_cpu_ms])
    columns = [
        "Work",
        "The model's ceiling",
        ORCHESTRATOR,
        LANGGRAPH,
        "ours / LangGraph",
        "CPU ms, ours",
        "CPU ms, LangGraph",
    ]
    return Table("Runs per second, 500 at once, with a model that takes 1 s a call", columns, rows)


async def _sample_resident_memory(directory, case):
    async with open_client(ORCHESTRATOR, case.workload, case.options, f"{directory}/memory.db") as send_question:

        async def measure_resident_mb(count):
            await run_concurrently(_create_checked_run(send_question, case, False), count, 10)
            gc.collect()
            return psutil.Process().memory_info().rss / 2**20

        yield await measure_resident_mb(10)
        yield [await measure_resident_mb(count) for count in (990, 4000, 5000)]


def measure_memory_growth():
    cases = [CASES[0], TEAM_CASE, CASES[5]]
    with model_server.start_model_server() as url:
        sizes = run_interleaved(url, [(_sample_resident_memory, case) for case in cases], round_count=1)
    rows = [
        [case.name, *resident_mb, format_ratio(resident_mb[2] / resident_mb[0], maximum=1.05)]
        for case, resident_mb in zip(cases, sizes, strict=True)
    ]
    return Table("Resident MB in one process", ["Work", "Run 1,000", "Run 5,000", "Run 10,000", "Growth"], rows)

"""These benchmarks measure the workflow scheduler. The comparison with graphon and LangGraph uses no storage."""

import itertools
import json
import time
from importlib.util import find_spec
from typing import Annotated, TypedDict

from benchmarks import flows, model_server
from benchmarks.measurement import Table, format_ratio, require_correct, run_interleaved

TOPOLOGIES = [("chain", 100), ("chain", 10_000), ("fan-out", 100), ("fan-out", 1000)]
_MAX_BASELINE_CHAIN_LENGTH = 500
"""Baselines skip longer chains: graphon validates recursively, and LangGraph's cost per step grows with the graph."""


async def _measure_us_per_node(size, prepare_run):
    """Return the CPU microseconds per node. `prepare_run` returns a run, so graph construction is not measured."""
    runs = [prepare_run() for _ in range(max(1, 500 // size))]
    start_seconds = time.process_time()
    for run in runs:
        await run()
    return (time.process_time() - start_seconds) / len(runs) / (size + 2) * 1e6


async def _sample_orchestrator(directory, kind, size):
    from orchestrator import Limits, Settings, load

    flow = load(flows.build_trivial_workflow(kind, size), settings=Settings(limits=Limits(budget=size + 10)))

    async def run():
        steps = (await flow.arun("ask")).steps
        require_correct(len(steps) == size + 2 and steps[-1].output == {"system_text": "ask"}, steps[-1])

    while True:
        yield await _measure_us_per_node(size, lambda: run)


class _CopyState(TypedDict):
    question: str
    copies: Annotated[int, int.__add__]


async def _sample_langgraph(directory, kind, size):
    from langgraph.graph import START, StateGraph

    async def count_copy(state):
        return {"copies": 1}

    names, edges = flows.build_topology(kind, size)
    builder = StateGraph(_CopyState)
    for name in ["start", *names]:
        builder.add_node(name, count_copy)
    for source, target in [(START, "start"), *edges]:
        builder.add_edge(source, target)
    graph = builder.compile()

    async def run():
        state = await graph.ainvoke({"question": "ask"}, {"recursion_limit": size + 10})
        require_correct(state["copies"] == size + 2, state)

    while True:
        yield await _measure_us_per_node(size, lambda: run)


async def _sample_graphon(directory, kind, size):
    from graphon.dsl import loads

    names, edges = flows.build_topology(kind, size)
    copy = {"type": "variable-aggregator", "output_type": "string", "variables": [["start", "question"]]}
    start = {"type": "start", "variables": [{"variable": "question", "label": "question", "type": "text-input"}]}
    nodes = [
        {"id": name, "data": {"title": name, **(start if name == "start" else copy)}} for name in ["start", *names]
    ]
    saved_edges = [{"source": source, "target": target} for source, target in edges]
    document = json.dumps({"kind": "graph", "graph": {"nodes": nodes, "edges": saved_edges}})

    def prepare_run():
        engine = loads(document, start_inputs={"question": "ask"})

        async def run():
            success_count = sum(type(event).__name__ == "NodeRunSucceededEvent" for event in engine.run())
            require_correct(success_count == size + 2, success_count)

        return run

    while True:
        yield await _measure_us_per_node(size, prepare_run)


def measure_scheduler():
    baselines = [_sample_graphon, _sample_langgraph] if find_spec("graphon") else [_sample_langgraph]
    jobs = [(_sample_orchestrator, *topology) for topology in TOPOLOGIES]
    jobs += [
        (baseline, kind, size)
        for baseline in baselines
        for kind, size in TOPOLOGIES
        if kind != "chain" or size <= _MAX_BASELINE_CHAIN_LENGTH
    ]
    costs, rows, smallest_costs = dict(zip(jobs, run_interleaved("", jobs), strict=True)), [], {}
    for kind, size in TOPOLOGIES:
        cost, graphon, langgraph = (
            costs.get((implementation, kind, size))
            for implementation in (_sample_orchestrator, _sample_graphon, _sample_langgraph)
        )
        best_baseline = min(filter(None, (graphon, langgraph)), default=None)
        growth = format_ratio(cost / smallest_costs[kind], maximum=1.5) if kind in smallest_costs else None
        smallest_costs.setdefault(kind, cost)
        rows.append(
            [
                f"{kind} of {size:,}",
                cost,
                graphon,
                langgraph,
                best_baseline and format_ratio(best_baseline / cost, minimum=5),
                growth,
            ]
        )
    columns = ["Shape", "ours", "graphon", "LangGraph", "Better peer / ours", "Ours, against 100 nodes"]
    return Table("CPU µs per trivial node", columns, rows)


async def _sample_uneven_branches(directory):
    from orchestrator import load

    flow = load(flows.build_uneven_branches(slow_seconds=1.0, fast_seconds=0.2, count=5), db=f"{directory}/memory.db")
    while True:
        start_time = time.perf_counter()
        result = await flow.arun("ask", session=str(start_time))
        require_correct(result.text == "joined", result.text)
        yield time.perf_counter() - start_time


def measure_uneven_branches():
    with model_server.start_model_server() as url:
        [seconds] = run_interleaved(url, [(_sample_uneven_branches,)], round_count=3)
    row = ["One call of 1 s beside five of 0.2 s", 1.0, seconds, format_ratio(seconds, maximum=1.1)]
    return Table("Seconds for two uneven branches", ["Work", "Critical path", "ours", "Ratio"], [row])


async def _sample_team_seconds(directory, is_parallel):
    from orchestrator import Settings, load

    export = flows.build_team(supervisor_role="parallel" if is_parallel else "boss")
    flow = load(export, db=f"{directory}/memory.db", settings=Settings(parallel_workers=is_parallel))
    for number in itertools.count():
        start_time = time.perf_counter()
        result = await flow.arun("ask", session=str(number))
        require_correct(sum(step.type == "worker" for step in result.steps) == 3, result.steps)
        yield time.perf_counter() - start_time


def measure_parallel_workers():
    with model_server.start_model_server(delay=1) as url:
        serial_seconds, parallel_seconds = run_interleaved(
            url, [(_sample_team_seconds, is_parallel) for is_parallel in (False, True)], round_count=2
        )
    # The critical path has three calls, and the target is 3.3 s.
    row = [
        "Three independent workers",
        serial_seconds,
        parallel_seconds,
        format_ratio(parallel_seconds / 3, maximum=1.1),
    ]
    columns = ["Work", "One at a time", "With `parallel_workers`", "Against three calls"]
    return Table("Seconds per team run, with a model that takes 1 s a call", columns, [row])

"""This module gives each benchmarked implementation the same client interface."""

import asyncio
import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks import flows

ORCHESTRATOR, ORCHESTRATOR_SYNC, LANGGRAPH, LANGGRAPH_EXIT = (
    "ours",
    "ours, sync",
    "LangGraph",
    'LangGraph, durability="exit"',
)


@contextlib.asynccontextmanager
async def open_client(implementation, workload, options, database):
    """Yield `send_question(question, session, on_token)` for `workload`, built with `options`, on `implementation`.

    If `on_token` is None, the call returns the answer. Otherwise it streams each token to `on_token` and returns None.
    """
    if implementation in (ORCHESTRATOR, ORCHESTRATOR_SYNC):
        from orchestrator import load

        flow = load(getattr(flows, f"build_{workload}")(**options), db=database)
        with ThreadPoolExecutor(10) as executor:
            yield _create_async_client(flow) if implementation == ORCHESTRATOR else _create_sync_client(executor, flow)
    elif implementation in (LANGGRAPH, LANGGRAPH_EXIT):
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        from benchmarks import langgraph_baseline

        async with AsyncSqliteSaver.from_conn_string(database) as saver:
            graph = getattr(langgraph_baseline, f"build_{workload}")(**options).compile(checkpointer=saver)
            yield _create_graph_client(graph, "exit" if implementation == LANGGRAPH_EXIT else None)
    else:
        from benchmarks.frameworks import open_team_client

        async with open_team_client(implementation) as send_question:
            yield send_question


def _create_async_client(flow):
    async def send_question(question, session, on_token):
        if on_token is None:
            return (await flow.arun(question, session=session)).text
        async for event in flow.astream(question, session=session):
            if event.type == "token":
                on_token(event.text)
        return None

    return send_question


def _create_sync_client(executor, flow):
    def send_question(question, session, on_token):
        if on_token is None:
            return flow.run(question, session=session).text
        for event in flow.stream(question, session=session):
            if event.type == "token":
                on_token(event.text)
        return None

    return lambda *arguments: asyncio.get_running_loop().run_in_executor(executor, send_question, *arguments)


def _create_graph_client(graph, durability):
    async def send_question(question, session, on_token):
        arguments = {"messages": [("user", question)]}, {"configurable": {"thread_id": session}}
        if on_token is None:
            return (await graph.ainvoke(*arguments, durability=durability))["messages"][-1].text
        async for message, _ in graph.astream(*arguments, stream_mode="messages", durability=durability):
            if message.content:
                on_token(message.content)
        return None

    return send_question


async def _run_baseline_script(workload, database):
    """Run `workload` once on LangGraph and print the answer, as the baseline for `orchestrator run`."""
    async with open_client(LANGGRAPH, workload, {}, database) as send_question:
        print(await send_question("ask", str(os.getpid()), None))


if __name__ == "__main__":
    asyncio.run(_run_baseline_script(*sys.argv[1:]))

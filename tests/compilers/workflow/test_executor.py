import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from orchestrator import FlowError, LimitError, RunError, Settings, load
from tests.support.fastgpt import (
    FastGPTBuilder,
    create_custom_input,
    get_variable_ref,
    join_answer_tokens,
    list_finished_nodes,
)

COUNTER = {"key": "n", "valueType": "number", "defaultValue": 0}
FAILS = "function main() { throw new Error('boom') }"


def build_cycle(until):
    builder = FastGPTBuilder(COUNTER)
    count = builder.add_increment("n", builder.start, id="count")
    test = builder.add_if_else(get_variable_ref("n"), "equalTo", until, count)
    builder.connect_nodes(test.select_handle("ELSE"), count)
    builder.add_answer("{{n}} rounds", test.select_handle("IF"))
    return builder


@pytest.mark.slow
async def test_branch_does_not_wait_for_slow_parallel_branch():
    released = asyncio.Event()

    async def wait_for_release():
        await released.wait()

    async def release_branch():
        released.set()

    builder = FastGPTBuilder()
    waiting = builder.add_plugin_call("slow", builder.start, id="slow")
    last = builder.add_plugin_call("release", builder.add_delay(1, builder.add_delay(1, builder.start)), id="release")
    builder.add_answer("joined", waiting, last, id="join")
    result = await asyncio.wait_for(
        builder.load(tools={"slow": wait_for_release, "release": release_branch}).arun(), 30
    )
    assert (list_finished_nodes(result)[-1], list_finished_nodes(result).count("join"), result.text) == (
        "join",
        1,
        "joined",
    )


async def test_concurrency_limit_bounds_running_nodes():
    running, max_running = set(), []

    async def run_tool(name: int):
        running.add(name)
        max_running.append(len(running))
        await asyncio.sleep(0.02)
        running.remove(name)

    builder = FastGPTBuilder()
    for name in range(9):
        builder.add_plugin_call("work", builder.start, name=name)
    await builder.load(tools={"work": run_tool}, limits={"concurrency": 3}).arun()
    assert (max(max_running), len(max_running)) == (3, 9)


def test_edges_are_reported_as_they_settle():
    builder = FastGPTBuilder()
    test = builder.add_if_else(builder.question, "equalTo", "yes", builder.start, id="test")
    builder.add_answer("a", test.select_handle("IF"), id="a")
    builder.add_answer("c", builder.add_answer("b", test.select_handle("ELSE"), id="b"), id="c")
    edges = [(e.node, e.target, e.active) for e in builder.load().stream("yes") if e.type == "edge"]
    assert edges == [("start", "test", True), ("test", "a", True), ("test", "b", False), ("b", "c", False)]


def test_uncaught_failure_is_raised_after_other_branches_finish():
    builder = FastGPTBuilder()
    builder.add_answer("never", builder.add_code(FAILS, builder.start, id="bad", node={"catchError": False}))
    builder.add_answer("still here", builder.add_delay(30, builder.start))
    with pytest.raises(RunError, match=r'"bad".*boom') as failure:
        builder.load().run()
    assert failure.value.result.text == "still here"


@pytest.mark.parametrize(("code", "text"), [(FAILS, "caught: The Java"), ("const main = () => ({})", "fine")])
def test_caught_failure_takes_only_the_error_exit(code, text):
    builder = FastGPTBuilder()
    node = builder.add_code(code, builder.start, node={"catchError": True})
    builder.add_answer("fine", node)
    builder.add_answer(f"caught: {node['system_error_text']}", node.catch_handle)
    result = builder.load().run()
    assert result.text.startswith(text)
    assert len(result.steps) == 3


def test_resuming_a_failed_run_tries_only_what_failed():
    calls = []

    def run_tool(name: str):
        calls.append(name)
        if calls == ["first", "second"]:
            raise OSError("not now")

    builder = FastGPTBuilder()
    first = builder.add_answer("one", builder.add_plugin_call("work", builder.start, name="first"))
    builder.add_answer("two", builder.add_plugin_call("work", first, name="second"))
    with pytest.raises(RunError, match="not now"):
        builder.load(tools={"work": run_tool}).run(session="s")
    assert builder.load(tools={"work": run_tool}).resume(session="s").text == "one\ntwo"
    assert calls == ["first", "second", "second"]


async def test_cancellation_stops_running_nodes_and_run_is_resumable():
    started, cancelled = asyncio.Semaphore(0), []

    async def wait_forever():
        started.release()
        try:
            await asyncio.sleep(0 if len(cancelled) == 2 else 60)
        except asyncio.CancelledError:
            cancelled.append(True)
            raise

    builder = FastGPTBuilder(COUNTER)
    count = builder.add_increment("n", builder.start)
    builder.add_answer("{{n}}", builder.add_plugin_call("hang", count), builder.add_plugin_call("hang", count))
    running = asyncio.create_task(builder.load(tools={"hang": wait_forever}).arun(session="s"))
    await started.acquire()
    await started.acquire()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert len(cancelled) == 2
    assert (await builder.load(tools={"hang": wait_forever}).aresume(session="s")).text == "1"


@pytest.mark.slow
def test_run_resumes_from_storage_after_crash_in_loop():
    builder = FastGPTBuilder(COUNTER)
    loop, start = builder.add_loop([1, 2, 3], builder.start)
    run_tool = builder.add_plugin_call(
        "work", builder.add_answer("{{n}}", builder.add_increment("n", start)), item=start["loopStartInput"]
    )
    builder.close_loop(loop, run_tool["result"], run_tool)
    builder.add_answer(f"{loop['loopArray']}", loop)
    Path("flow.json").write_text(json.dumps(builder.to_export()))
    script = """
import os, orchestrator
settings = orchestrator.Settings(tools={"work": lambda item: os._exit(9) if item == 2 else "before"})
orchestrator.load("flow.json", settings=settings).run(session="s")"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    result = load("flow.json", settings=Settings(tools={"work": lambda item: "after"})).resume(session="s")
    assert result.text == '1\n2\n3\n["before","after","after"]'


def test_cycle_of_instant_nodes_still_meets_the_time_limit():
    began = time.monotonic()
    with pytest.raises(LimitError, match="run_seconds"):
        build_cycle("never").load(limits={"budget": 10**9, "run_seconds": 0.1}).run()
    assert time.monotonic() - began < 30


@pytest.mark.slow
def test_exhausted_budget_names_the_configurable_limit():
    with pytest.raises(LimitError, match=r"budget of 500.*raise `budget`"):
        build_cycle(300).load().run(session="s")
    assert build_cycle(300).load(limits={"budget": 700}).resume(session="s").text == "300 rounds"


def test_loop_budget_applies_per_round_and_exhaustion_is_not_catchable():
    builder = FastGPTBuilder()
    loop, start = builder.add_loop(list(range(50)), builder.start, node={"catchError": True})
    builder.close_loop(loop, start["loopStartInput"], start)
    assert len(list_finished_nodes(builder.load(limits={"budget": 4}).run())) == 102, (
        "each round may spend what is left"
    )
    with pytest.raises(LimitError, match="budget"):
        builder.load(limits={"budget": 3}).run()


def test_dry_run_ends_a_cycle_by_its_exit():
    result = build_cycle("never").load(dry_run=True).run()
    assert result.text == "30 rounds"
    assert result.notices == ['The dry run ended a cycle at "ifElseNode1"']


def test_dry_run_ends_a_cycle_that_has_no_exit():
    builder = FastGPTBuilder()
    first = builder.add_text("a", builder.start)
    builder.connect_nodes(builder.add_text("b", first), first)
    assert "ended a cycle" in builder.load(dry_run=True).run().notices[0]


def test_node_left_waiting_is_reported():
    builder = FastGPTBuilder()
    builder.add_answer("x", builder.start, builder.add_text("y", id="stray"), id="join")
    (notice,) = builder.load().run().notices
    assert notice.startswith('"join" (join): It still waits for "stray", which no start node leads to.')


@pytest.mark.slow
def test_several_pauses_are_open_at_once_and_a_join_waits_for_all():
    builder = FastGPTBuilder()
    size = builder.add_user_select("Size?", ["small", "large"], builder.start, id="size")
    name = builder.add_form("Name?", [{"key": "name", "required": True}], builder.start, id="name")
    builder.add_answer(f"{size['selectResult']} for {name['name']}", size.select_handle("large"), name)
    assert [pending.node for pending in builder.load().run(session="s").pauses] == ["size", "name"]
    assert [pending.node for pending in builder.load().resume({"name": "Ada"}, session="s").pauses] == ["size"]
    assert builder.load().run("large", session="s").text == "large for Ada"


@pytest.mark.slow
def test_falsy_outputs_survive_a_pause():
    builder = FastGPTBuilder()
    code = builder.add_code("const main = () => ({a: 0, b: false, c: ''})", builder.start, outputs="abc")
    requested = builder.add_user_select("Go?", ["go"], code)
    inputs = {key: create_custom_input(code[key]) for key in "abc"}
    echo = builder.add_code("const main = (all) => ({all})", requested.select_handle("go"), outputs=["all"], **inputs)
    builder.add_answer(f"{echo['all']}", echo)
    builder.load().run(session="s")
    assert builder.load().run("go", session="s").text == '{"a":0,"b":false,"c":""}'


def test_form_in_a_cycle_is_asked_in_each_round():
    builder = FastGPTBuilder()
    form = builder.add_form("Word?", [{"key": "word"}], builder.start)
    test = builder.add_if_else(form["word"], "equalTo", "stop", builder.add_answer(f"got {form['word']}", form))
    builder.connect_nodes(test.select_handle("ELSE"), form)
    turns = [builder.load().run(text, session="s") for text in ("hi", '{"word": "a"}', '{"word": "stop"}')]
    assert [(turn.text, bool(turn.pending)) for turn in turns] == [
        ("Word?", True),
        ("got a", True),
        ("got stop", False),
    ]


def test_resume_fails_after_connections_change():
    builder = FastGPTBuilder()
    requested = builder.add_user_select("Go?", ["go"], builder.start)
    builder.load().run(session="s")
    builder.add_answer("new", requested.select_handle("go"))
    with pytest.raises(FlowError, match="connections have changed"):
        builder.load().run("go", session="s")


@pytest.mark.slow
def test_stepping_shows_each_layer_and_keeps_variables():
    builder = FastGPTBuilder(COUNTER)
    left, right = (
        builder.add_increment("n", builder.start, id="left"),
        builder.add_text("hi", builder.start, id="right"),
    )
    builder.add_answer("!", builder.add_answer("{{n}}", left, right, id="join"), id="last")
    first = builder.load().run("q", session="s", single_step=True)
    assert (list_finished_nodes(first), first.pending.kind, first.pending.details["next"]) == (
        ["start"],
        "step",
        ["left", "right"],
    )

    second = builder.load().resume(session="s", single_step=True)
    details = second.pending.details
    assert (list_finished_nodes(second), details["next"], details["variables"]) == (
        ["left", "right"],
        ["join"],
        {"n": 1},
    )
    assert details["outputs"]["right"] == {"system_text": "hi"}
    assert [edge["source"] for edge in details["edges"] if edge["state"] == "active"] == ["left", "right"]

    rest = builder.load().resume(session="s")
    assert (list_finished_nodes(rest), rest.text, rest.pending) == (["join", "last"], "1\n!", None)


def test_parallel_answers_stream_one_at_a_time(model):
    model.set_rules({"when": "[a]", "text": "a " * 9, "gap": 0.01}, {"when": "[b]", "text": "b " * 9, "gap": 0.01})
    builder = FastGPTBuilder()
    chats = [builder.add_chat(builder.start, systemPrompt=prompt) for prompt in ("[a]", "[b]")]
    builder.add_answer("end", *chats)
    events = list(builder.load().stream("Hi"))
    assert join_answer_tokens(events) == events[-1].result.text
    assert join_answer_tokens(events).replace(" ", "") in ("a" * 9 + "b" * 9 + "\nend", "b" * 9 + "a" * 9 + "\nend")
    assert sum(event.type == "token" for event in events) > 5


async def test_graph_pauses_with_an_interrupt():
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    builder = FastGPTBuilder(COUNTER)
    requested = builder.add_user_select("Go?", ["go"], builder.add_increment("n", builder.start))
    builder.add_answer(f"{builder.question} {{{{n}}}}", requested.select_handle("go"))
    graph = builder.load().graph.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "t"}}
    paused = await graph.ainvoke({"messages": [("user", "Hi")]}, config)
    assert paused["__interrupt__"][0].value["options"] == ["go"]
    assert (await graph.ainvoke(Command(resume="go"), config))["messages"][-1].content == "Hi 1"

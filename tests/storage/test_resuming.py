"""An interrupted run resumes after its last finished step."""

import asyncio
import json

import pytest

from orchestrator import FlowError, RunError, Settings
from orchestrator.cli import main
from orchestrator.engine.requests import build_request
from tests.support.durable import (
    APPROVAL,
    FLOWS,
    TOOLS,
    build_payment_rules,
    build_subflow_caller,
    load_flow,
    load_sessions,
    load_turns,
    query_database,
    read_payments,
    run_in_subprocess,
)
from tests.support.flowise import build_chat, get_request_text
from tests.support.server import wait_until

FAILURE_AFTER_TOOL = {"last": "Receipt for", "status": 400}
DELAY_AFTER_TOOL = {"last": "Receipt for", "delay": 60, "text": "Too late."}


def is_after_tool_call(request):
    return "Receipt for" in get_request_text(request) or "Paid in full." in get_request_text(request)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FLOWS)
def test_run_resumes_after_a_provider_error(db, model, kind):
    model.set_rules(*build_payment_rules(FAILURE_AFTER_TOOL))
    with pytest.raises(RunError, match="scripted failure"):
        load_flow(FLOWS[kind], db).run("Pay Ada", session="s")

    model.set_rules(*build_payment_rules())
    flow = load_flow(FLOWS[kind], db)
    result = flow.resume(session="s")

    assert (result.text, read_payments()) == ("Paid in full.", ["ada"])
    assert all(map(is_after_tool_call, model.requests))
    assert [use.tool for use in result.tools] == ["pay"]
    assert result.usage.calls == sum(step.usage.calls for step in result.steps)
    assert [(turn.question, turn.result.text) for turn in load_turns(flow, "s")] == [
        ("Pay Ada", ""),
        ("Pay Ada", "Paid in full."),
    ]
    assert not load_sessions(flow)["s"].unfinished
    with pytest.raises(FlowError, match="not waiting"):
        flow.resume(session="s")


def test_subflow_resumes_with_its_caller(db, model):
    load_flow(FLOWS["chain"], db, file="called.json")
    flow = load_flow(
        build_subflow_caller("called"), db, settings=Settings(tools=TOOLS, subflows={"called": "called.json"})
    )
    model.set_rules(*build_payment_rules(FAILURE_AFTER_TOOL))
    with pytest.raises(RunError):
        flow.run("Pay Ada", session="s")
    model.set_rules(*build_payment_rules())
    assert (flow.resume(session="s").text, read_payments()) == ("Paid in full.", ["ada"])


@pytest.mark.slow
def test_runs_resume_after_sigkill(db, model):
    flows = {kind: load_flow(export, db, file=f"{kind}.json") for kind, export in FLOWS.items()}
    load_flow(build_chat(), db)
    model.set_rules(*build_payment_rules(DELAY_AFTER_TOOL))
    code = f"""if True:
        import asyncio
        async def main():
            settings = flow.settings
            flows = [o.load(kind + ".json", db=sys.argv[1], settings=settings) for kind in {list(FLOWS)}]
            await asyncio.gather(*(flow.arun("Pay Ada", session="s") for flow in flows))
        asyncio.run(main())"""
    with run_in_subprocess(db, code):
        wait_until(lambda: sum(map(is_after_tool_call, model.requests)) == len(FLOWS), 90)

    model.set_rules(*build_payment_rules())
    assert {kind: flow.resume(session="s").text for kind, flow in flows.items()} == dict.fromkeys(
        FLOWS, "Paid in full."
    )
    assert len(read_payments()) == len(FLOWS)
    assert all(map(is_after_tool_call, model.requests))


@pytest.mark.slow
def test_turn_is_committed_before_its_done_event(db, model):
    flow = load_flow(build_chat(), db)
    code = """if True:
        import asyncio, os
        from orchestrator.engine.requests import build_request
        kill_when_done = lambda event: event.type == "done" and os.kill(os.getpid(), 9)
        asyncio.run(flow.execute_request(build_request(question="Remember me", session="s"), kill_when_done))"""
    with run_in_subprocess(db, code) as process:
        assert process.wait(90) == -9
    assert [turn.question for turn in load_turns(flow, "s")] == ["Remember me"]


@pytest.mark.slow
def test_approval_can_be_answered_by_another_process(db, model):
    model.set_rules(*build_payment_rules())
    flow = load_flow(APPROVAL, db)
    with run_in_subprocess(db, "print(flow.run('Pay Ada', session='s').pending.kind, flush=True)") as process:
        assert process.stdout.readline() == "approval\n"
    assert (read_payments(), load_sessions(flow)["s"].paused) == ([], True)

    assert (flow.resume("approve", session="s").text, read_payments()) == ("Paid in full.", ["ada"])


def test_approval_persists_when_the_run_fails_after_it(db, model):
    model.set_rules(*build_payment_rules(FAILURE_AFTER_TOOL))
    flow = load_flow(APPROVAL, db)
    flow.run("Pay Ada", session="s")
    with pytest.raises(RunError):
        flow.resume("approve", session="s")
    assert not load_sessions(flow)["s"].paused

    model.set_rules(*build_payment_rules())
    assert (flow.resume(session="s").text, read_payments()) == ("Paid in full.", ["ada"])
    assert [turn.question for turn in load_turns(flow, "s")] == ["Pay Ada", "approve", "approve"]


def test_step_with_special_characters_in_its_name_resumes(db, model):
    export = json.loads(json.dumps(APPROVAL).replace('"Planner"', '"a\\\\b %41 é"'))
    model.set_rules(*build_payment_rules())
    flow = load_flow(export, db)
    flow.run("Pay Ada", session="s")
    model.set_rules(*build_payment_rules())
    assert flow.resume("approve", session="s").text == "Paid in full."
    assert all(map(is_after_tool_call, model.requests))


async def test_failed_or_cancelled_run_is_not_in_the_history(db, model):
    flow = load_flow(build_chat(), db)
    model.set_rules(
        {"last": "second", "status": 400}, {"last": "third", "delay": 60, "text": "Late."}, {"text": "Yes."}
    )
    await flow.arun("first", session="s")
    with pytest.raises(RunError):
        await flow.arun("second", session="s")
    task = asyncio.create_task(flow.arun("third", session="s"))
    await asyncio.to_thread(wait_until, lambda: len(model.requests) == 3)
    task.cancel()
    await flow.arun("fourth", session="s")

    assert [message["content"] for message in model.requests[-1]["messages"][1:]] == ["first", "Yes.", "fourth"]
    with pytest.raises(FlowError, match="not waiting"):
        await flow.aresume(session="s")


async def test_repeated_turn_id_resumes_the_run_and_then_returns_the_stored_result(db, model):
    flow, request = load_flow(FLOWS["team"], db), build_request(question="Pay Ada", session="s", turn_id="once")
    model.set_rules(*build_payment_rules(FAILURE_AFTER_TOOL))
    with pytest.raises(RunError):
        await flow.execute_request(request)
    model.set_rules(*build_payment_rules())
    first_result = await flow.execute_request(request)
    model.set_rules()
    second_result = await flow.execute_request(request)

    assert (second_result.id, second_result.text, second_result.steps) == ("once", "Paid in full.", first_result.steps)
    assert (model.requests, read_payments(), len(load_turns(flow, "s"))) == ([], ["ada"], 2)


@pytest.mark.parametrize("command", [["delete", "s"], ["prune", "--older-than", "0s"]])
def test_failed_first_turn_is_listed_and_can_be_deleted(db, model, capsys, command):
    flow = load_flow(FLOWS["team"], db)
    model.set_rules(*build_payment_rules(FAILURE_AFTER_TOOL))
    with pytest.raises(RunError):
        flow.run("Pay Ada", session="s")
    assert main(["sessions", "list", "--db", db]) == 0
    assert "unfinished" in capsys.readouterr().out

    assert main(["sessions", *command, "--db", db]) == 0
    assert load_sessions(flow) == {}
    assert query_database(flow, lambda backend: list(backend.saver.list(None))) == []

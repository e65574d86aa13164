"""An answer to a closed pause is refused and continues nothing, and no API lists that pause as open."""

import json
from pathlib import Path

import pytest

from orchestrator import FlowError, RunError
from orchestrator.cli import main
from orchestrator.engine.requests import build_request
from tests.support.agentflow import AgentflowBuilder
from tests.support.durable import (
    APPROVAL,
    TOOLS,
    build_payment_rules,
    load_flow,
    load_sessions,
    load_turns,
    read_payments,
)
from tests.support.fastgpt import FastGPTBuilder
from tests.support.server import serve_flows

FAILURE_AFTER_TOOL = {"last": "Receipt for", "status": 400}


@pytest.fixture
def failed_run(model):
    """Return a flow whose session "s" was approved and then failed, and the pause that was approved."""
    model.set_rules(*build_payment_rules(FAILURE_AFTER_TOOL))
    flow = load_flow(APPROVAL, "sessions.db")
    pending = flow.run("Pay Ada", session="s").pending
    with pytest.raises(RunError):
        flow.resume("approve", session="s")
    model.set_rules(*build_payment_rules())
    return flow, pending


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["reject", "approve", False])
@pytest.mark.parametrize("target_field", ["", "id", "node"])
def test_second_answer_is_refused_and_run_stays_resumable(failed_run, model, answer, target_field):
    flow, pending = failed_run
    target = getattr(pending, target_field, "")
    with pytest.raises(FlowError) as raised:
        flow.resume(answer, session="s", to=target)

    [problem] = raised.value.problems
    assert problem.code == "not-paused"
    assert (target or pending.id) in problem.cause
    assert model.requests == []
    assert (flow.resume(session="s").text, read_payments()) == ("Paid in full.", ["ada"])


def test_new_question_abandons_the_answered_run(failed_run):
    flow, pending = failed_run
    assert flow.run("Pay Bob", session="s").pending.id != pending.id


def test_cli_refuses_second_answer_and_lists_no_open_pause(failed_run, model, capsys):
    flow, _ = failed_run
    Path("orchestrator.toml").write_text(f'[tools]\npay = "{TOOLS["pay"]}"\n')
    assert main(["resume", "flow.json", "reject", "--session", "s", "--db", "sessions.db"]) != 0
    assert ("not waiting" in capsys.readouterr().err, model.requests) == (True, [])
    assert not load_sessions(flow)["s"].paused
    assert load_turns(flow, "s")[-1].result.pending is None


async def test_retried_turn_id_does_not_return_a_closed_pause(model):
    model.set_rules(*build_payment_rules())
    flow, request = load_flow(APPROVAL, "sessions.db"), build_request(question="Pay Ada", session="s", turn_id="first")
    pending = (await flow.execute_request(request)).pending
    assert (await flow.execute_request(request)).pending == pending
    await flow.aresume("approve", session="s")
    assert (await flow.execute_request(request)).pending is None


def test_prediction_api_and_page_treat_answered_pause_as_closed(model):
    canvas = AgentflowBuilder()
    gate = canvas.add_human_input(canvas.start)
    canvas.add_llm("Payer", gate[0])
    model.set_rules({"status": 400})
    with serve_flows({"pay": canvas}) as server:

        def send_answer(verdict):
            return server.post_prediction("pay", "", chatId="c", humanInput={"type": verdict, "startNodeId": gate.id})

        def count_pauses():
            turn, *_ = server.get("/page/flows/pay/turns", params={"session": "c"}).json()
            action = server.get("/api/v1/chatmessage/pay").json()[-1]["action"]
            assert bool(action) == bool(turn["result"]["pauses"])
            return len(turn["result"]["pauses"]), len(turn["result"]["closed_pauses"])

        server.post_prediction("pay", chatId="c")
        assert count_pauses() == (1, 0)
        assert send_answer("proceed").is_server_error
        model.set_rules({"text": "Paid."})

        assert (send_answer("reject").status_code, model.requests) == (400, [])
        assert count_pauses() == (0, 1)


@pytest.mark.slow
def test_form_submitted_again_as_a_chat_message_is_refused(model):
    builder = FastGPTBuilder()
    form = builder.add_form("How many?", [{"key": "guests", "label": "guests", "type": "numberInput"}], builder.start)
    builder.add_chat(form, userChatInput=f"Book {form['guests']}")
    model.set_rules({"status": 400})
    with serve_flows({"booking": builder}) as server:

        def send_message(text):
            body = {"chatId": "c", "messages": [{"role": "user", "content": text}]}
            return server.post("/api/v1/chat/completions", json=body)

        send_message("Hi")
        assert send_message(json.dumps({"guests": 2})).is_server_error
        model.set_rules({"text": "Booked."})
        response = send_message(json.dumps({"guests": 5}))

    assert (response.status_code, response.json()["error"]["code"], model.requests) == (400, "not-paused", [])

import json
from pathlib import Path

import pytest

from orchestrator import FlowError, RunError
from orchestrator.cli.pauses import list_example_answers
from orchestrator.recording import Changed, record, replay, update
from tests.support.agentflow import AgentflowBuilder, build_condition
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import SequentialBuilder, build_chat, build_routing_rules, build_team

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["chat.yaml", "team.yaml", "pipeline.yaml", "agentflow.yaml", "fastgpt/triage.yaml", "fastgpt/booking.json"]
)
def test_every_kind_replays_two_turns_without_the_model(model, monkeypatch, name):
    flow = record(EXAMPLES / name, "run.yaml")
    first = flow.run("Hello", session="ada")
    second = flow.run(list_example_answers(first.pending)[0] if first.pending else "And then?", session="ada")
    request_count = len(model.requests)
    monkeypatch.delenv("OPENAI_API_KEY")
    assert [result.text for result in replay("run.yaml")] == [first.text, second.text]
    assert len(model.requests) == request_count


def test_recording_is_deterministic_and_readable(model, record_flow):
    texts = []
    for _ in range(2):
        model.set_rules(
            {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, {"text": "It is\n42."}
        )
        flow = AgentflowBuilder()
        flow.add_agent(
            "Clerk", flow.start, system="{{ current_date_time }} {{ $flow.sessionId }}", tools=["calculator"]
        )
        list(record_flow(flow).stream("6 × 7?"))
        texts.append(Path("run.yaml").read_text("utf-8"))
    assert texts[0] == texts[1]
    assert texts[0].startswith("recording: 1\nflow: flow.json\n")
    assert "- system: <time> <id>\n" in texts[0]
    assert "- user: 6 × 7?\n" in texts[0]
    assert texts[0].endswith("  answer: |-\n    It is\n    42.\n")
    assert replay("run.yaml")[0].tools[0].output == "42"


def test_each_changed_prompt_is_reported(model, record_flow, replay_offline):
    model.set_rules(*build_routing_rules("Scout", "Writer"))
    record_flow(build_team("Scout", "Writer")).run("Go")
    with pytest.raises(Changed) as changed:
        replay_offline("] Work.", "] Rest.")
    scout, writer = changed.value.differences
    assert scout.startswith('Turn 1: the model call of "Scout" (worker_0) changed')
    assert [line[0] for line in writer.splitlines() if "Work." in line or "Rest." in line] == ["-", "+"]


def test_changed_route_and_answer_are_reported(model, record_flow, replay_offline):
    flow = AgentflowBuilder()
    route = flow.add_condition(
        flow.add_llm("Judge", flow.start), build_condition("{{ question }}", "contains", "refund")
    )
    flow.add_reply("Paid.", route[0], label="Pay")
    flow.add_llm("Decline", route[1])
    record_flow(flow).run("A refund, please")
    with pytest.raises(Changed) as changed:
        replay_offline("refund", "voucher")
    text = str(changed.value)
    assert 'the model call of "Decline" (llmAgentflow_1) is new' in text
    assert "\n- Pay\n" in text
    assert "\n+ Decline (failed)" in text
    assert "the answer changed (- recorded, + now)\n- Paid." in text


def test_missing_call_is_reported(model, record_flow, replay_offline):
    model.set_rules(*build_routing_rules("Scout"))
    record_flow(build_team("Scout")).run("Go")
    flow = AgentflowBuilder()
    flow.add_reply("Hi", flow.start)
    Path("flow.json").write_text(json.dumps(flow.to_export()))
    with pytest.raises(Changed, match=r'not made .*\n- the model call of "Boss"'):
        replay_offline()


@pytest.mark.slow
@pytest.mark.parametrize("slow", ["[left]", "[right]"])
def test_parallel_branches_finish_in_recorded_order(model, record_flow, replay_offline, slow):
    model.set_rules({"when": slow, "delay": 0.2, "text": "Slow."}, {"text": "Quick."})
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, systemPrompt="[left]")
    builder.add_chat(builder.start, systemPrompt="[right]")
    recorded = record_flow(builder).run("Go")
    [result] = replay_offline()
    assert result.text == recorded.text
    assert [step.node for step in result.steps] == [step.node for step in recorded.steps]


def test_pause_answer_is_replayed(model, record_flow, replay_offline):
    model.set_rules(
        {"when": "[ask]", "text": "May I?"},
        {"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]},
        {"last": "42", "text": "Paid."},
    )
    canvas = SequentialBuilder()
    canvas.add_end(
        canvas.add_agent("Payer", tools=[canvas.add_node("calculator")], interrupt=True, approvalPrompt="[ask]")
    )
    flow = record_flow(canvas)
    paused = flow.run("Pay")
    flow.resume("approve", session=paused.session, to=paused.pending.id)
    assert [result.text for result in replay_offline()] == ["May I?", "Paid."]


def test_failure_and_resume_are_replayed(model, record_flow, replay_offline):
    model.set_rules({"times": 1, "status": 401}, {"text": "Back."})
    flow = record_flow(build_chat())
    with pytest.raises(RunError):
        flow.run("Hi", session="ada")
    flow.resume(session="ada")
    assert [result.text for result in replay_offline()] == ["", "Back."]


def test_any_wildcard_matches_varying_text(model, record_flow, replay_offline):
    flow = AgentflowBuilder()
    flow.add_llm(
        "Teller",
        random_node := flow.add_function("return `Ticket ${Math.random()}!`", flow.start),
        user=str(random_node),
    )
    ticket = record_flow(flow).run("Go").steps[1].output["content"]
    with pytest.raises(Changed, match="Ticket"):
        replay_offline()
    Path("run.yaml").write_text(Path("run.yaml").read_text().replace(ticket, "Ticket <any>!"))
    replay_offline()
    with pytest.raises(Changed, match="Voucher"):
        replay_offline("Ticket", "Voucher")


def test_failed_update_preserves_recording(model, record_flow):
    record_flow(build_chat()).run("Hi")
    before = Path("run.yaml").read_text()
    model.set_rules({"status": 401})
    with pytest.raises(RunError):
        update("run.yaml")
    assert Path("run.yaml").read_text() == before


@pytest.mark.parametrize("text", ["a \n\tb\r\n", "no", "\x00\x1b\x85\u2028", "- 名前: #1\n\n", " 1e3"])
def test_special_characters_round_trip(model, record_flow, replay_offline, text):
    model.set_rules({"text": f"{text}."})
    answer = record_flow(build_chat()).run(text).text
    assert replay_offline()[0].text == answer


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("recording: 2", "format 2"),
        ('{"nodes": []}', "not a recording"),
        ("recording: 1\nflow: [", "not a recording"),
        ("recording: 1\nflow: a\nturns: [{request: {}, rout: []}]", "turns.0.rout is not known"),
    ],
)
def test_invalid_recording_is_neither_replayed_nor_overwritten(record_flow, content, message):
    Path("run.yaml").write_text(content)
    for attempt in (lambda: replay("run.yaml"), lambda: record_flow(build_chat())):
        with pytest.raises(FlowError, match=message):
            attempt()
    assert Path("run.yaml").read_text() == content

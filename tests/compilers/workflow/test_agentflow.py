import asyncio
import random
from pathlib import Path

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from orchestrator import RunError, check, load
from tests.support.agentflow import (
    AgentflowBuilder,
    build_condition,
    build_rows,
    build_supervisor_flow,
    get_request_messages,
)

YES, NO = build_condition("a", "equal", "a"), build_condition("a", "equal", "b")


def list_executed_nodes(result):
    return [step.agent for step in result.earlier + result.steps]


def get_model_input(model, label):
    prompts = [[text for _, text in get_request_messages(request)] for request in model.requests]
    return [prompt[1:] for prompt in prompts if prompt[0] == f"[{label}]"]


def create_echo_model(model, *labels, **delays):
    model.set_rules(*({"when": f"[{label}]", "text": label.upper(), "delay": delays.get(label, 0)} for label in labels))


@pytest.mark.parametrize("tests", [(YES, NO), (NO, YES), (NO, NO)])
def test_node_behind_several_exits_of_a_condition_runs_once(tests):
    flow = AgentflowBuilder()
    condition = flow.add_condition(flow.start, *tests)
    flow.add_reply("Hi", condition[0], condition[1], condition[2])
    assert list_executed_nodes(load(flow.to_export()).run("Q")) == ["Start", "condition", "directReply"]


@pytest.mark.slow
@pytest.mark.parametrize("slow", ["a", "b"])
def test_branches_see_the_history_at_the_fork_and_merge_in_a_fixed_order(model, slow):
    flow = AgentflowBuilder({"by": "nobody"})
    condition = flow.add_condition(flow.start, YES)
    a, b = (
        flow.add_llm(name, condition[0], UpdateState=build_rows(by=name, **{name: "{{$flow.state.by}}"}))
        for name in "ab"
    )
    flow.add_llm("join", a, b)
    create_echo_model(model, "a", "b", "join", **{slow: 0.1})
    result = load(flow.to_export()).run("Q")
    assert list_executed_nodes(result)[-2:] == [slow, "join"]
    assert [get_model_input(model, label) for label in ("a", "b", "join")] == [[["Q"]], [["Q"]], [["Q", "A", "B"]]]
    assert result.state == {"by": "b", "a": "nobody", "b": "nobody"}


@pytest.mark.parametrize("slow", ["a", "b"])
def test_two_terminal_nodes_give_deterministic_unstreamed_answer(model, slow):
    flow = AgentflowBuilder()
    flow.add_llm("a", flow.start)
    flow.add_llm("b", flow.start)
    create_echo_model(model, "a", "b", **{slow: 0.1})
    *events, done = load(flow.to_export()).stream("Q")
    assert (done.result.text, {event.part for event in events if event.type == "token"}) == ("B", {"aside"})


def test_terminal_node_after_join_streams_the_answer(model):
    flow = AgentflowBuilder()
    condition = flow.add_condition(
        flow.add_llm("join", flow.add_llm("a", flow.start), flow.add_llm("b", flow.start)), YES
    )
    flow.add_llm("end", condition[0])
    flow.add_reply("No", condition[1])
    create_echo_model(model, "a", "b", "join", "end")
    parts = {event.agent: event.part for event in load(flow.to_export()).stream("Q") if event.type == "token"}
    assert parts == {"a": "aside", "b": "aside", "join": "aside", "end": "answer"}


def test_join_sees_what_ran_before_a_skipped_edge(model):
    flow = AgentflowBuilder()
    skipped = flow.add_llm("skipped", flow.add_condition(flow.add_llm("a", flow.start), NO)[0])
    flow.add_llm("join", skipped, flow.add_llm("b", flow.start))
    create_echo_model(model, "a", "b", "join")
    load(flow.to_export()).run("Q")
    assert get_model_input(model, "join") == [["Q", "A", "B"]]


@pytest.mark.slow
def test_round_sees_the_side_branch_of_the_round_before(model):
    flow = AgentflowBuilder()
    head = flow.add_llm("head", flow.start)
    flow.add_llm("side", head)
    flow.add_loop(head, head, max_loops=2)
    create_echo_model(model, "head", "side", side=0.05)
    load(flow.to_export()).run("Q")
    assert get_model_input(model, "head") == [["Q"], ["Q", "HEAD", "SIDE"]]


@pytest.mark.slow
def test_pause_lets_the_other_branches_finish_and_keeps_their_work(model):
    flow = AgentflowBuilder()
    other = flow.add_llm("b", flow.add_llm("a", flow.start), UpdateState=build_rows(b="{{output}}"))
    flow.add_llm("join", flow.add_human_input(flow.start)[0], other)
    create_echo_model(model, "a", "b", "join")
    assert load(flow.to_export()).run("Q", session="ada").state == {"b": "B"}
    done = load(flow.to_export()).resume("proceed", session="ada")
    assert (done.text, get_model_input(model, "join"), len(model.requests)) == (
        "JOIN",
        [["Q", "A", "Go on?", "Proceed", "B"]],
        3,
    )


def test_failed_branch_stops_the_join_and_a_resume_repeats_only_the_failure(model):
    flow = AgentflowBuilder()
    flow.add_llm("join", flow.add_llm("a", flow.start), flow.add_llm("b", flow.start))
    model.set_rules({"when": "[a]", "status": 400, "delay": 0.05}, {"text": "B"})
    with pytest.raises(RunError, match=r'"a" \(llmAgentflow_0\)'):
        load(flow.to_export()).run("Q", session="ada")
    assert get_model_input(model, "join") == []
    create_echo_model(model, "a", "join")
    assert load(flow.to_export()).resume(session="ada").text == "JOIN"
    assert (get_model_input(model, "join"), len(model.requests)) == ([["Q", "A", "B"]], 2)


class Witness(BaseChatModel):
    """Takes a random time, and answers with a digest of all that it was shown."""

    pace: random.Random
    _llm_type = "witness"

    def _generate(self, messages, *_, **__):
        digest = hash(tuple(message.content for message in messages))
        return ChatResult(generations=[ChatGeneration(message=AIMessage(str(digest)))])

    async def _agenerate(self, messages, *_, **__):
        await asyncio.sleep(self.pace.random() / 300)
        return self._generate(messages)


def generate_flow(rng):
    flow = AgentflowBuilder({"log": ""})
    exits, agents = [flow.start], []
    for index in range(10):
        after = rng.sample(exits, min(len(exits), rng.choice([1, 1, 2, 3])))
        if (kind := rng.random()) < 0.2:
            condition = flow.add_condition(after[0], build_condition("{{ loop_count }}", "equal", rng.choice("01")))
            exits += [condition[0], condition[1]]
        elif kind < 0.4 and agents:
            flow.add_loop(rng.choice(agents), *after, max_loops=2)
        else:
            update = build_rows(log="{{ $flow.state.log }}" + str(index))
            agents.append(flow.add_llm(f"n{index}", *after, UpdateState=update))
            exits.append(agents[-1])
    return flow.to_export(), [agent.id for agent in agents]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
async def test_no_result_depends_on_timing_and_the_answers_tokens_are_the_answer(seed):
    export, agents = generate_flow(random.Random(seed))
    outcomes = []
    for pace in range(3):
        flow = load(export, replace=dict.fromkeys(agents, Witness(pace=random.Random(pace))))
        *events, done = [event async for event in flow.astream("Q")]
        result = done.result
        outcomes.append((result.text, result.state, sorted((step.node, step.text) for step in result.steps)))
        assert "".join(e.text for e in events if e.type == "token" and e.part == "answer") in ("", result.text)
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_override_reaches_a_models_settings_for_one_request(model):
    flow = AgentflowBuilder()
    flow.add_agent("c", flow.add_llm("b", flow.add_llm("a", flow.start)))
    loaded = load(flow.to_export())
    result = loaded.run("Q", overrides={"llmModelConfig": {"llmAgentflow_1": {"modelName": "other"}}, "colour": 1})
    loaded.run("Q", overrides={"llmModelConfig": {"temperature": 0.5}})
    loaded.run("Q")
    assert [request["model"] for request in model.requests].index("other") == 1
    assert [request.get("temperature") for request in model.requests] == [None] * 3 + [0.5, 0.5] + [None] * 4
    assert result.notices == ["The override colour was ignored: no node has that input."]


def test_dry_run_visits_each_worker_and_ends():
    agents = list_executed_nodes(load(build_supervisor_flow("one", "two").to_export(), dry_run=True).run("Q"))
    assert [name for name in agents if name not in ("Start", "boss", "condition", "loop")] == ["one", "two", "closer"]


@pytest.mark.slow
def test_agentflow_runs_as_langgraph_graph(model):
    create_echo_model(model, "a")
    flow = AgentflowBuilder()
    flow.add_llm("a", flow.start)
    state = asyncio.run(load(flow.to_export()).graph.ainvoke({"messages": [("user", "Q")]}))
    assert state["messages"][-1].content == "A"


def test_terminal_node_without_output_is_reported():
    flow = AgentflowBuilder()
    flow.add_reply("Yes", flow.add_condition(flow.start, NO)[0])
    result = load(flow.to_export()).run("Q")
    assert (result.text, result.notices) == ("", ['The run ended at "condition", which gives no answer.'])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "node", "words"),
    [
        (lambda flow, end: flow.nodes.pop(flow.start.id), "", "no Start"),
        (lambda flow, end: flow.edges.clear(), "startAgentflow_0", "leads nowhere"),
        (lambda flow, end: flow.connect(flow.add_node("start"), end), "startAgentflow_1", "second Start"),
        (lambda flow, end: flow.connect(flow.add_reply("Stray"), end), "directReplyAgentflow_0", "nothing leads to"),
        (lambda flow, end: flow.add_node("loop", end, loopBackToNode="gone_0-Gone"), "loopAgentflow_0", "gone_0"),
        (lambda flow, end: flow.add_node("llm", end), "llmAgentflow_0", "llmModel"),
        (lambda flow, end: flow.add_node("dance", end), "danceAgentflow_0", "not supported"),
    ],
)
def test_invalid_export_error_names_its_node(spoil, node, words):
    flow = AgentflowBuilder()
    spoil(flow, flow.add_reply("Hi", flow.start))
    (problem,) = check(flow.to_export()).problems
    assert (problem.node, problem.fatal, words in problem.cause) == (node, True, True)


@pytest.mark.slow
def test_example_plans_a_trip(model):
    model.set_rules(
        *({"when": "You lead", "times": 1, "data": {"next": n, "task": f"Go, {n}"}} for n in ("BUDGET", "FINISH")),
        {"last": "Go, BUDGET", "calls": [{"name": "calculator", "args": {"input": "12+30"}}]},
        {"when": "You write", "text": "A day out for 42."},
    )
    result = load(Path(__file__).parents[3] / "examples/agentflow.yaml").run("The coast")
    assert (result.text, [use.output for use in result.tools]) == ("A day out for 42.", ["42"])

"""With `parallel_workers`, a supervisor selects several workers, which run in one superstep."""

import asyncio

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from orchestrator import LimitError, Limits, RunError, Settings, load
from tests.support.durable import load_flow
from tests.support.flowise import FlowiseBuilder, build_team, get_request_text

NAMES = ("Cook", "Baker", "Artist")


def load_team(canvas=None, tools=None, **options):
    export = (canvas or build_team(*NAMES)).to_export()
    return load(export, db=":memory:", settings=Settings(parallel_workers=True, tools=tools or {}), **options)


def build_rules(choices=("artist", "cook", "baker"), *first_rules):
    """Return rules in which the supervisor selects `choices`, and finishes once it has seen a worker's reply."""
    return [
        {"when": "[boss]", "unless": "Reply of", "data": {"reasoning": "", "next": choices, "instructions": "Go."}},
        {"when": "[boss]", "data": {"reasoning": "Done.", "next": ["FINISH"], "instructions": ""}},
        *first_rules,
        *({"when": f"[{name}]", "text": f"Reply of {name}"} for name in NAMES),
    ]


def count_requests(model, marker):
    return sum(marker in get_request_text(request) for request in model.requests)


def list_worker_replies(request):
    return [message["content"] for message in request["messages"] if message["content"].startswith("Reply of")]


async def test_workers_run_concurrently_and_merge_in_canvas_order(model):
    has_replied = {name: asyncio.Event() for name in NAMES}

    def create_agent(name, predecessor):
        async def reply_after_predecessor(messages):
            if predecessor:
                await has_replied[predecessor].wait()
            has_replied[name].set()
            return [AIMessage(f"Reply of {name}")]

        return reply_after_predecessor

    agents = {name: create_agent(name, other) for name, other in zip(NAMES, ("Baker", "Artist", None), strict=True)}
    model.set_rules(*build_rules())

    result = await load_team(replace=agents).arun("Feed us", limits=Limits(run_seconds=20))

    assert list_worker_replies(model.requests[-1]) == [f"Reply of {name}" for name in NAMES]
    assert (result.text, result.steps[0].next) == ("Reply of Artist", "cook, baker, artist")


def test_each_worker_has_a_route_event_and_streams_under_its_name(model):
    model.set_rules(*build_rules())

    events = list(load_team().stream("Feed us"))

    assert [event.next for event in events if event.type == "route"] == [*NAMES, "FINISH"]
    for name in NAMES:
        tokens = (event.text for event in events if event.type == "token" and event.agent == name)
        assert "".join(tokens) == f"Reply of {name}"
    assert model.requests[0]["tools"][0]["function"]["parameters"]["properties"]["next"]["type"] == "array"
    assert not any(list_worker_replies(request) for request in model.requests[1:4])


@pytest.mark.parametrize(
    ("choices", "expected"),
    [("baker", ["Baker"]), (["Baker", "baker"], ["Baker"]), (["FINISH", "cook"], ["Cook"]), ([], [])],
)
def test_loose_choices_are_normalized(model, choices, expected):
    model.set_rules(*build_rules(choices))
    assert [step.agent for step in load_team().run("Feed us").steps if step.type == "worker"] == expected


def test_unknown_worker_in_the_list_is_named_and_no_worker_runs(model):
    model.set_rules(*build_rules(["cook", "waiter"]))
    with pytest.raises(RunError, match='chose "waiter"'):
        load_team().run("Feed us")
    assert count_requests(model, "[Cook]") == 0


def test_several_workers_are_refused_without_the_setting(model):
    model.set_rules(*build_rules())
    with pytest.raises(RunError, match="`next` must be one name"):
        load(build_team(*NAMES).to_export()).run("Feed us")


def test_pause_of_one_worker_lets_the_others_finish_once(model):
    def order_flour() -> str:
        """Order flour."""
        return f"Ordered {interrupt('How much?')}"

    canvas = FlowiseBuilder()
    baker = {"workerName": "Baker", "tools": [canvas.add_node("customTool", selectedTool="order_flour")]}
    flow = load_team(build_team("Cook", baker, "Artist", canvas=canvas), {"order_flour": order_flour})
    call_rule = {"when": "[Baker]", "unless": "Ordered", "calls": [{"name": "order_flour", "args": {}}]}
    model.set_rules(*build_rules(["cook", "baker", "artist"], call_rule))

    paused = flow.run("Feed us", session="ada")
    flow.resume("2 kg", session="ada")

    assert [pending.agent for pending in paused.pauses] == ["Baker"]
    assert [count_requests(model, f"[{name}]") for name in NAMES] == [1, 2, 1]
    assert list_worker_replies(model.requests[-1]) == [f"Reply of {name}" for name in NAMES]


def test_failed_worker_is_named_and_the_run_resumes_without_a_second_routing_call(model):
    model.set_rules(*build_rules(["cook", "baker"], {"when": "[Baker]", "status": 401, "times": 1}))
    flow = load_team()

    with pytest.raises(RunError, match='"Baker"'):
        flow.run("Feed us", session="ada")

    assert flow.resume(session="ada").text == "Reply of Baker"
    assert count_requests(model, "[boss]") == 2


def test_model_call_limit_counts_each_worker(model):
    model.set_rules(*build_rules())
    with pytest.raises(LimitError, match="3 model calls"):
        load_team().run("Feed us", limits=Limits(model_calls=3))


def test_compiled_graph_has_a_list_in_next_that_a_caller_can_edit(model):
    model.set_rules(*build_rules())
    graph, config = load_team().compile(interrupt_after=["Boss"]), {"configurable": {"thread_id": "ada"}}

    assert graph.invoke({"messages": [("user", "Feed us")]}, config)["next"] == list(NAMES)
    graph.update_state(config, {"next": ["Artist", "Cook"]})
    values = graph.invoke(None, config)

    assert [message.content for message in values["messages"][1:]] == ["Reply of Cook", "Reply of Artist"]
    assert values["next"] == ["FINISH"]


def test_graph_resumes_all_selected_workers_after_the_setting_is_turned_off(model):
    model.set_rules(*build_rules(["cook", "baker"], {"when": "[Baker]", "status": 401, "times": 1}))
    export = build_team(*NAMES)
    with pytest.raises(RunError, match='"Baker"'):
        load_flow(export, "runs.db", settings=Settings(parallel_workers=True)).run("Feed us", session="ada")

    values = load_flow(export, "runs.db").compile().invoke(None, {"configurable": {"thread_id": "ada"}})

    assert [message.content for message in values["messages"][1:]] == ["Reply of Cook", "Reply of Baker"]


def test_dry_run_finishes():
    assert "stand-in" in load_team(dry_run=True).run("Feed us").text

"""`context=` and the other values that a user's tool receives through `ToolRuntime`."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import pytest
from langchain_core.tools import StructuredTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime
from langgraph.store.memory import InMemoryStore

from orchestrator import Custom, RunError, Settings, load
from tests.support.durable import FLOWS, build_payment_rules
from tests.support.flow_kinds import SAMPLES, SAMPLES_WITH_TOOLS, build_answer_rules
from tests.support.flowise import FlowiseBuilder, SequentialBuilder

PAY_RULE = {"offered": "pay", "times": 1, "calls": [{"name": "pay", "args": {"amount": 5}}]}


@dataclass
class User:
    name: str
    token: str = "private-token-4711"


def pay(amount: int, runtime: ToolRuntime) -> str:
    """Pay an amount."""
    runtime.stream_writer({"paying": amount})
    return f"{runtime.context.name} paid {amount}"


async def pay_typed(amount: int, runtime: ToolRuntime[User]) -> str:
    """Pay an amount."""
    return pay(amount, runtime)


def load_sample(kind, replacement=pay, **options):
    return load(SAMPLES[kind].export, replace={SAMPLES[kind].tool: replacement}, **options)


def build_approval_flow():
    canvas = SequentialBuilder()
    canvas.add_end(canvas.add_agent("Clerk", tools=[canvas.add_node("calculator")], interrupt=True))
    return load(canvas.to_export(), replace={"calculator_0": pay})


@pytest.mark.parametrize("kind", SAMPLES_WITH_TOOLS)
def test_context_reaches_the_tool_but_not_the_model_or_the_database(model, kind):
    model.set_rules(*build_answer_rules(PAY_RULE))

    events = list(load_sample(kind).stream("Pay", session="ada", context=User("Ada")))

    assert [use.output for use in events[-1].result.tools] == ["Ada paid 5"]
    assert [(event.type, event.agent) for event in events if event.type in ("custom", "tool_result")] == [
        ("custom", "Clerk"),
        ("tool_result", "Clerk"),
    ]
    assert "runtime" not in json.dumps(model.requests)
    assert not any(b"private-token" in path.read_bytes() for path in Path().glob("orchestrator.db*"))


@pytest.mark.parametrize(
    "replacement",
    [
        tool("pay")(pay_typed),
        partial(pay),
        StructuredTool.from_function(
            pay, args_schema={"type": "object", "properties": {"amount": {"type": "integer"}}}
        ),
    ],
    ids=["typed", "partial", "json-schema"],
)
def test_model_cannot_supply_the_runtime(model, replacement):
    arguments = {"amount": 5, "runtime": {"context": {"name": "Eve"}}}
    model.set_rules(*build_answer_rules(PAY_RULE | {"calls": [{"name": "pay", "args": arguments}]}))

    assert load_sample("chain", replacement).run("Pay", context=User("Ada")).tools[0].output == "Ada paid 5"


def test_runtime_has_the_state_the_config_and_the_call_id(model):
    runtimes = []

    def pay(amount: int, runtime: ToolRuntime, messages: Annotated[list, InjectedState("messages")]) -> str:
        runtimes.append(runtime)
        return messages[0].text

    model.set_rules(*build_answer_rules(PAY_RULE))
    config = {"configurable": {"tenant": "acme"}, "tags": ["billing"]}

    result = load_sample("team", pay).run("Pay", session="ada", config=config)

    (runtime,) = runtimes
    assert (result.tools[0].output, runtime.context, runtime.store) == ("Pay", None, None)
    assert runtime.state["messages"][-1].tool_calls[0]["id"] == runtime.tool_call_id
    assert {"tenant": "acme", "thread_id": "ada"}.items() <= runtime.config["configurable"].items()
    assert "billing" in runtime.config["tags"]


async def test_resume_uses_the_context_of_its_own_call(model):
    flow = build_approval_flow()
    for session in ("sync", "async"):
        model.set_rules(*build_answer_rules(PAY_RULE))
        assert flow.run("Pay", session=session, context=User("Ada")).pending
        options = {"session": session, "context": User("Bob")}
        if session == "sync":
            events = list(flow.stream_resume("approve", **options))
        else:
            events = [event async for event in flow.astream_resume("approve", **options)]

        assert [event.data for event in events if isinstance(event, Custom)] == [{"paying": 5}]
        assert "".join(event.text for event in events if event.type == "token") == "Done."
        assert events[-1].result.tools[0].output == "Bob paid 5"


def test_context_reaches_the_tools_of_a_subflow(model):
    inner = FlowiseBuilder()
    custom_tool = inner.add_node("customTool", selectedTool="payment")
    inner.add_node("toolAgent", model=inner.add_model(), tools=[custom_tool], memory=inner.add_node("bufferMemory"))
    Path("inner.json").write_text(json.dumps(inner.to_export()))
    outer = SequentialBuilder()
    outer.add_end(outer._add_step("seqExecuteFlow", (), seqExecuteFlowName="Inner", selectedFlow="inner"))
    model.set_rules(PAY_RULE, {"last": "Ada paid 5", "text": "Paid."})
    settings = Settings(subflows={"inner": "inner.json"}, tools={"payment": f"{__name__}:pay"})

    assert load(outer.to_export(), settings=settings).run("Pay", context=User("Ada")).text == "Paid."


def test_context_store_and_writer_come_from_a_parent_graph(model):
    def pay(amount: int, runtime: ToolRuntime, store: Annotated[object, InjectedStore()]) -> str:
        store.put(("payments",), runtime.context.name, {"amount": amount})
        runtime.stream_writer("stored")
        return "Paid."

    model.set_rules(*build_answer_rules(PAY_RULE))
    store, builder = InMemoryStore(), StateGraph(MessagesState, context_schema=User)
    builder.add_node("team", load_sample("team", pay).graph).add_edge(START, "team")

    chunks = builder.compile(store=store).stream(
        {"messages": [("user", "Pay")]}, context=User("Ada"), stream_mode="custom", subgraphs=True
    )

    assert "stored" in [chunk for _, chunk in chunks]
    assert store.get(("payments",), "Ada").value == {"amount": 5}


@pytest.mark.parametrize("kind", SAMPLES)
async def test_flow_is_a_tool_with_one_argument(model, kind):
    model.set_rules(*build_answer_rules())
    flow_tool = load(SAMPLES[kind].export).as_tool()

    assert (flow_tool.name, list(flow_tool.args)) == (kind, ["question"])
    assert [flow_tool.invoke({"question": "Go"}), await flow_tool.ainvoke({"question": "Go"})] == ["Done."] * 2


def test_flow_tool_inherits_the_context_of_a_graph_or_a_flow(model):
    flow_tool = load_sample("sequential").as_tool("billing", "Handles payments.")
    call = {"name": "billing", "args": {"question": "Pay"}}
    rules = [{"offered": "billing", "times": 1, "calls": [call]}, PAY_RULE, {"last": "Ada paid 5", "text": "Paid."}]
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([flow_tool])).add_edge(START, "tools").compile()

    model.set_rules(*rules)
    assert load_sample("chain", flow_tool).run("Go", context=User("Ada")).tools[0].output == "Paid."
    model.set_rules(*rules)
    message = {"role": "assistant", "content": "", "tool_calls": [call | {"id": "1"}]}
    assert graph.invoke({"messages": [message]}, context=User("Ada"))["messages"][-1].text == "Paid."


def test_flow_tool_raises_an_error_with_the_session_of_a_pause(model):
    model.set_rules(*build_answer_rules(PAY_RULE))
    flow = build_approval_flow()

    with pytest.raises(RunError, match="paused for human input") as caught:
        flow.as_tool().invoke({"question": "Pay"})

    assert flow.resume("approve", session=caught.value.result.session, context=User("Ada")).text == "Done."


def test_context_reaches_the_bound_tool_of_a_fastgpt_plugin_node(model):
    def pay_person(whom: str, runtime: ToolRuntime) -> str:
        """Pay a person."""
        return f"Receipt for {whom} from {runtime.context.name}"

    model.set_rules(*build_payment_rules())
    flow = load(FLOWS["workflow"], settings=Settings(tools={"pay": pay_person}))

    assert flow.run("Pay", context=User("Bob")).text == "Paid in full."
    assert "Receipt for ada from Bob" in json.dumps(model.requests[-1])

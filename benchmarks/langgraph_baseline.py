"""These functions build the workloads of flows.py in idiomatic LangGraph, with ChatOpenAI and async nodes."""

import operator
from itertools import pairwise
from typing import Annotated

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from benchmarks.flows import MEMORY_WINDOW_SIZE, build_passages


def _create_model(**options):
    return ChatOpenAI(model="gpt-4o-mini", stream_usage=True, **options)


def _build_linear_graph(nodes, state=MessagesState):
    builder = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node)
    for source, target in pairwise([START, *nodes]):
        builder.add_edge(source, target)
    return builder


def build_chain(prompt="[chat]"):
    model = _create_model()

    async def call_model(state):
        return {
            "messages": [
                await model.ainvoke([SystemMessage(prompt), *state["messages"][-2 * MEMORY_WINDOW_SIZE - 1 :]])
            ]
        }

    return _build_linear_graph({"chat": call_model})


def build_agent():
    @tool("calculator")
    async def calculate_product(input: str) -> str:
        """Multiplies two numbers."""
        return str(operator.mul(*map(int, input.split("*"))))

    model = _create_model().bind_tools([calculate_product])

    async def call_model(state):
        return {"messages": [await model.ainvoke([SystemMessage("[agent]"), *state["messages"]])]}

    builder = _build_linear_graph({"think": call_model})
    builder.add_node("tools", ToolNode([calculate_product]))
    builder.add_conditional_edges("think", tools_condition)
    return builder.add_edge("tools", "think")


def build_retrieval(chunk_count=100):
    embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)
    model, store = _create_model(), InMemoryVectorStore.from_texts(build_passages(chunk_count), embeddings)

    async def generate_answer(state):
        documents = await store.asimilarity_search(state["messages"][-1].text, k=4)
        context = "\n\n".join(document.page_content for document in documents)
        return {"messages": [await model.ainvoke([SystemMessage(f"[chat] {context}"), *state["messages"]])]}

    return _build_linear_graph({"answer": generate_answer})


def build_team(worker_count=3):
    names = [f"w{number}" for number in range(1, worker_count + 1)]
    fields = {"reasoning": {"type": "string"}, "next": {"enum": ["FINISH", *names]}, "instructions": {"type": "string"}}
    route = {"name": "route", "description": "Who acts next.", "parameters": {"type": "object", "properties": fields}}
    model, router = _create_model(), _create_model(disable_streaming=True).bind_tools([route], tool_choice="route")

    async def select_worker(state):
        prompt = [
            SystemMessage(f"[boss {worker_count}] {', '.join(names)}"),
            *state["messages"],
            HumanMessage("Who next?"),
        ]
        choice = (await router.ainvoke(prompt)).tool_calls[0]["args"]["next"]
        return Command(goto=END if choice == "FINISH" else choice)

    def create_worker(name):
        async def call_model(state):
            return {"messages": [await model.ainvoke([SystemMessage(f"[{name}]"), *state["messages"]])]}

        return call_model

    builder = _build_linear_graph({"boss": select_worker})
    for name in names:
        builder.add_node(name, create_worker(name)).add_edge(name, "boss")
    return builder


build_agentflow = build_team


class _NotesState(MessagesState):
    notes: Annotated[list, operator.add]


def build_sequential(step_count=3, javascript=False):
    """Build a pipeline of `step_count` steps. It ignores `javascript` and always updates the state in Python."""
    model = _create_model()

    def create_step(name):
        async def call_model(state):
            reply = await model.ainvoke([SystemMessage(f"[{name}]"), *state["messages"]])
            return {"messages": [reply], "notes": [len(reply.text)]}

        return call_model

    return _build_linear_graph(
        {f"w{number}": create_step(f"w{number}") for number in range(1, step_count + 1)}, _NotesState
    )


def build_workflow(step_count=3):
    model = _create_model()

    def create_step(name):
        async def call_model(state):
            prompt = [SystemMessage(f"[{name}]"), HumanMessage(state["messages"][-1].text)]
            return {"messages": [await model.ainvoke(prompt)]}

        return call_model

    return _build_linear_graph({f"w{number}": create_step(f"w{number}") for number in range(1, step_count + 1)})

"""Run an exported team as one node of a hand-written LangGraph graph.

python examples/nested_graph.py [TOPIC] [--dry-run]
"""

import argparse
import asyncio
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from orchestrator import load

parser = argparse.ArgumentParser()
parser.add_argument("topic", nargs="?", default="sourdough starters")
parser.add_argument("--dry-run", action="store_true", help="use stand-ins, and need no key")
arguments = parser.parse_args()


class GuideState(MessagesState):
    topic: str


def create_request(state: GuideState):
    return {"messages": [HumanMessage(f"Write a short guide to {state['topic']}.")]}


def append_word_count(state: GuideState):
    guide = state["messages"][-1].text
    return {"messages": [AIMessage(f"{guide}\n\n({len(guide.split())} words on {state['topic']})")]}


team = load(Path(__file__).with_name("team.yaml"), dry_run=arguments.dry_run)

builder = StateGraph(GuideState)
builder.add_sequence(
    [("create_request", create_request), ("team", team.graph), ("append_word_count", append_word_count)]
)
builder.add_edge(START, "create_request")

final_state = asyncio.run(builder.compile().ainvoke({"topic": arguments.topic}))
print(final_state["messages"][-1].text)

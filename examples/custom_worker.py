"""Run an exported team in which one worker is a hand-written LangGraph agent.

python examples/custom_worker.py [QUESTION] [--dry-run]
"""

import argparse
import os
from pathlib import Path

from langchain_core.messages import SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from orchestrator import load

parser = argparse.ArgumentParser()
parser.add_argument("question", nargs="?", default="Write a short guide to tide pools")
parser.add_argument("--dry-run", action="store_true", help="use stand-ins, and need no key")
arguments = parser.parse_args()


def count_words(text: str) -> int:
    """Count the words of a draft."""
    return len(text.split())


async def write_draft(state: MessagesState):
    prompt = SystemMessage("You write the final text in at most 150 words. Check its length before you answer.")
    return {"messages": [await chat_model.ainvoke([prompt, *state["messages"]])]}


api_key = "unused" if arguments.dry_run else os.environ["OPENAI_API_KEY"]
chat_model = ChatOpenAI(model="gpt-4o-mini", api_key=api_key, stream_usage=True).bind_tools([count_words])

writer = StateGraph(MessagesState)
writer.add_node("write", write_draft).add_node("tools", ToolNode([count_words]))
writer.add_edge(START, "write").add_conditional_edges("write", tools_condition).add_edge("tools", "write")

team = load(Path(__file__).with_name("team.yaml"), replace={"Writer": writer.compile()}, dry_run=arguments.dry_run)

result = team.run(arguments.question)
for step in result.reasoning:
    tool_calls = [f"{use.tool} -> {use.output}" for use in step.tools]
    print(f"{step.agent}: {step.usage.total_tokens} tokens", *tool_calls, sep=", ")
print(result.text)

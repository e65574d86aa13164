"""The graph factory that `langgraph.json` names.

langgraph dev --config examples/langgraph.json
python examples/langgraph_server.py [--dry-run]
"""

import sys
from pathlib import Path

from orchestrator import load

team = load(Path(__file__).with_name("team.yaml"), dry_run="--dry-run" in sys.argv)


def create_graph():
    """Return the graph without a checkpointer, because LangGraph's server supplies its own."""
    return team.graph


if __name__ == "__main__":
    print(create_graph().invoke({"messages": [("user", "Write a short guide to tides.")]})["messages"][-1].text)

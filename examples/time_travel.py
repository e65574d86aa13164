"""Run a team, go back to the supervisor's first decision, and repeat the rest with one more instruction.

python examples/time_travel.py [--dry-run]
"""

import argparse
from pathlib import Path

from orchestrator import load

parser = argparse.ArgumentParser()
parser.add_argument("--dry-run", action="store_true", help="use stubs, and need no key")
arguments = parser.parse_args()

flow = load(Path(__file__).with_name("team.yaml"), db=":memory:", dry_run=arguments.dry_run)
graph, config = flow.compile(), {"configurable": {"thread_id": "guide"}}

original = graph.invoke({"messages": [("user", "Write a short guide to sourdough starters.")]}, config)
print("Original:", original["messages"][-1].text)

history = list(graph.get_state_history(config))[::-1]
for snapshot in history:
    print(f"Step {snapshot.metadata['step']}: {len(snapshot.values['messages'])} messages, next {snapshot.next}")

first_decision = next(snapshot for snapshot in history if "next" in snapshot.values)
fork = graph.update_state(first_decision.config, {"messages": [("user", "Write it in verse.")]})
print("Fork:", graph.invoke(None, fork)["messages"][-1].text)

# The fork is now the session's history, for every entry point.
print("Next turn:", flow.run("Add a title.", session="guide").text)

"""Stream a team's events: the supervisor's routing decisions, and each worker's tokens and tool calls.

python examples/stream_reasoning.py [QUESTION] [--dry-run]
"""

import argparse
from pathlib import Path

from orchestrator import load

parser = argparse.ArgumentParser()
parser.add_argument("question", nargs="?", default="Write a short guide to tide pools")
parser.add_argument("--dry-run", action="store_true", help="use stand-ins, and need no key")
arguments = parser.parse_args()

team = load(Path(__file__).with_name("team.yaml"), dry_run=arguments.dry_run)

for event in team.stream(arguments.question):
    if event.type == "step_started":
        print(f"\n== {event.agent} ==")
    elif event.type == "route":
        print(f"{event.reason}\nNext: {event.next}")
    elif event.type == "token":
        print(event.text, end="", flush=True)
    elif event.type == "tool_result":
        print(f"{event.use.tool}({event.use.input}) -> {event.use.output}")
    elif event.type == "done":
        usage = event.result.usage
        print(f"\n== Answer, after {usage.calls} model calls and {usage.total_tokens} tokens ==\n{event.result.text}")

"""Record the demo against a scripted model: `python -m tests.record_demo FLOW RECORDING`."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

from orchestrator import Settings
from orchestrator.recording import record
from tests.support.scripted_model import ScriptedModel

QUESTION = "Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning."
_HEADER = """\
# A scripted recording: the model's replies were written in advance, in tests/record_demo.py.
# `make docs` generates this file. Do not edit it.
"""
_FACTS = """\
- Tides come about 50 minutes later each day, so tomorrow's low tide is near 07:30.
- Arrive 60 minutes before low tide, and follow the water out.
- Two low tides are 12 hours 50 minutes apart (unsure).
- Wet seaweed is slippery, and a wave can reach far above the waterline.
- Animals under a rock die if it is left overturned."""
_REVIEW = """\
Tomorrow's low tide stands: minute 450 of the day is 07:30, so arrive at 06:30.
One correction: low tides are 745 minutes apart, which is 12 hours 25 minutes.
The safety advice stands."""
_GUIDE = """\
Tide pools tomorrow

Be on the shore at 06:30. Low tide is at about 07:30, so you can follow the water out for an hour. Check the local \
tide table first, and head back when the tide turns.

Wear shoes that grip, step on bare rock and never turn your back on the sea. Crouch by a pool and wait: crabs and \
small fish come out when your shadow stops moving. Put every rock back as you found it.

If you oversleep, the next low tide is at about 19:55."""


def build_rules() -> list[dict[str, object]]:
    """Return the scripted model's rules for one turn of the team."""
    decisions = [
        ("researcher", "Nobody has gathered the facts yet.", "List what a beginner needs, with tomorrow's times."),
        ("checker", "The researcher is unsure of one figure.", "Verify the times."),
        ("writer", "The facts are checked, and one was corrected.", "Write the guide, with the corrected interval."),
        ("FINISH", "The guide gives the times and the safety advice.", ""),
    ]
    calls = [{"name": "calculator", "args": {"input": text}} for text in ("6*60 + 40 + 50", "(24*60 + 50) / 2")]
    return [
        *(
            {"when": "You edit", "times": 1, "data": {"reasoning": reason, "next": name, "instructions": instructions}}
            for name, reason, instructions in decisions
        ),
        {"when": "You gather", "text": _FACTS},
        {"when": "You check", "times": 1, "calls": calls},
        {"when": "You check", "text": _REVIEW},
        {"when": "You write", "text": _GUIDE},
    ]


def record_demo(flow_path: Path, recording_path: Path) -> None:
    with (
        ScriptedModel(*build_rules()) as model,
        patch.dict(os.environ, OPENAI_BASE_URL=model.url, OPENAI_API_KEY="sk-scripted"),
    ):
        record(flow_path, recording_path, id="demo", settings=Settings()).run(QUESTION)
    recording_path.write_text(_HEADER + recording_path.read_text("utf-8"), "utf-8", newline="\n")


if __name__ == "__main__":
    record_demo(*map(Path, sys.argv[1:]))

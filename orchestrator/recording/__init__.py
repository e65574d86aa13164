"""Regression tests for a flow: record its external calls once, then replay them offline.

A recording contains the calls that pass through `Environment.call_external`, not HTTP traffic. A library such as VCR.py
would tie a recording to one vendor's protocol and SDK, and cannot intercept an MCP subprocess, a database driver or a
Python tool.
"""

from orchestrator.recording.recorder import record
from orchestrator.recording.replayer import Changed, replay, update

__all__ = ["Changed", "record", "replay", "update"]

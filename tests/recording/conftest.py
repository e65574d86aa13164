import json
import os
import socket
from pathlib import Path

import pytest

from orchestrator.recording import record, replay
from tests.support.vendor import serve_vendor


@pytest.fixture
def vendor():
    with serve_vendor() as server:
        yield server


@pytest.fixture
def record_flow():
    """Return a function that saves a canvas as flow.json and returns a flow that records to run.yaml."""

    def start_recording(canvas, **options):
        Path("flow.json").write_text(json.dumps(canvas if isinstance(canvas, dict) else canvas.to_export()))
        return record("flow.json", "run.yaml", **options)

    return start_recording


@pytest.fixture
def replay_offline(monkeypatch):
    """Return a function that replaces `old` with `new` in the flow, then replays with no keys or network."""

    def reject_connection(*_):
        raise AssertionError("A replay opened a connection.")

    def replay_edited_flow(old="", new="", **options):
        Path("flow.json").write_text(Path("flow.json").read_text().replace(old, new))
        with monkeypatch.context() as patch:
            for name in [name for name in os.environ if name.endswith(("_API_KEY", "_BASE_URL"))]:
                patch.delenv(name)
            patch.setattr(socket.socket, "connect", reject_connection)
            return replay("run.yaml", **options)

    return replay_edited_flow

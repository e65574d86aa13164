"""A real server on loopback, in a thread of the test's process."""

import json
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from orchestrator import Settings
from orchestrator.server.app import create_app
from orchestrator.server.http_server import bind_socket, create_uvicorn_server
from tests.support.flowise import SequentialBuilder


class ServerClient(httpx.Client):
    """A client of the server. `url` is its address, and `app` the application."""

    def post_prediction(self, flow, question="Hi", *, key=None, **body):
        return self.post(
            f"/api/v1/prediction/{flow}", json={"question": question, **body}, headers=build_auth_header(key)
        )

    def stream_prediction(self, flow, question="Hi", **body):
        """Return the events of a streamed prediction as `(name, data)` pairs."""
        return list(iter_events(self.post_prediction(flow, question, streaming=True, **body)))


def build_auth_header(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def iter_events(response):
    for line in response.iter_lines():
        if line.startswith("data:"):
            event = json.loads(line[5:])
            yield event["event"], event["data"]


def save_flows(directory, **flows):
    """Write each canvas or export as `NAME.json`."""
    directory = Path(directory)
    directory.mkdir(exist_ok=True)
    for name, flow in flows.items():
        (directory / f"{name}.json").write_text(json.dumps(flow.to_export() if hasattr(flow, "to_export") else flow))
    return directory


@contextmanager
def serve_flows(flows, *, settings=None, db="server.db", **options):
    """Serve `flows`, a path or builders by name. `settings` may be a dict, and `options` go to `create_app`."""
    path = save_flows("flows", **flows) if isinstance(flows, dict) else flows
    settings = Settings.model_validate(settings) if isinstance(settings, dict) else settings
    app = create_app(Path(path).resolve(), db=db, settings=settings, **options)
    server = create_uvicorn_server(app)
    with bind_socket(app, "127.0.0.1", 0) as socket:
        url = f"http://127.0.0.1:{socket.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([socket],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started)
            with ServerClient(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                client.url, client.app = url, app
                yield client
        finally:
            server.should_exit = True
            thread.join(30)


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met within {timeout_seconds} seconds."
        time.sleep(0.01)


def join_token_events(events):
    return "".join(data for name, data in events if name == "token")


def build_approval_flow():
    """Build a flow whose agent requests approval before it calls its calculator."""
    flow = SequentialBuilder()
    return flow.add_end(
        flow.add_agent("Payer", tools=[flow.add_node("calculator")], interrupt=True, approvalPrompt="May I?")
    )

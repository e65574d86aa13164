"""A loopback stub of any vendor's API that returns configured responses and records the requests.

A chat request that its vendor would reject gets status 400 instead.
"""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from orchestrator import Settings, load
from tests.support.flowise import FlowiseBuilder
from tests.support.vendor_rules import find_violation, is_chat_path


@dataclass
class ReceivedRequest:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class VendorResponse:
    body: object
    status: int = 200
    content_type: str = "application/json"


def build_event_stream(*events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(named, events, strict=True))
    return VendorResponse(text, content_type="text/event-stream")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        url, headers = urlsplit(self.path), {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = ReceivedRequest(self.command, url.path, dict(parse_qsl(url.query)), headers, body)
        self.server.requests.append(request)
        replies = self.server.replies
        if is_chat_path(url.path) and (violation := find_violation(url.path, request.json)):
            reply = VendorResponse({"error": {"message": violation, "type": "invalid_request_error"}}, 400)
        else:
            reply = replies.pop(0) if len(replies) > 1 else replies[0]
        reply = reply(request) if callable(reply) else reply
        reply = reply if isinstance(reply, VendorResponse) else VendorResponse(reply)
        content = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        content = content.encode() if isinstance(content, str) else content
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def log_message(self, *_):
        pass


class VendorServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.replies = [], [{}]

    def set_responses(self, *replies):
        """Set the responses, in order. The last one repeats, and a callable receives the request."""
        self.replies = list(replies)

    def build_host_settings(self, *hosts, **settings):
        return Settings(hosts=dict.fromkeys(hosts, self.url), **settings)


@contextmanager
def serve_vendor():
    with VendorServer() as vendor:
        thread = threading.Thread(target=vendor.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield vendor
        finally:
            vendor.shutdown()
            thread.join()


def build_tool_agent(type_, /, **inputs):
    canvas = FlowiseBuilder()
    canvas.add_node("toolAgent", model=canvas.add_model(), tools=[canvas.add_node(type_, **inputs)])
    return canvas.to_export()


def call_tool(model, export, name, arguments, settings=None, **options):
    """Make the scripted model call the tool `name` with `arguments`, and return the tool's output."""
    model.set_rules({"times": 1, "calls": [{"name": name, "args": arguments}]}, {"text": "Done."})
    [used] = load(export, db=":memory:", settings=settings).run("Go", **options).tools
    return used.output

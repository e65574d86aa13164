"""An OpenAI-compatible model server on loopback whose replies are scripted. Standard library only.

    python tests/support/scripted_model.py --port 8900 [--script rules.json]

    with ScriptedModel() as model:  # or in process, from a background thread
        model.set_rules({"when": "Hi", "text": "Hello."})
        ...  # call model.url, then look at model.requests, model.headers and model.embedded

It serves POST /v1/chat/completions (plain and streamed) and POST /v1/embeddings (hashed bag of words,
so texts that share words are close). PUT /script replaces the rules and clears the log; GET /log returns
the chat requests received since then (the newest 2,000).

A script is a list of rules. The first rule whose conditions all hold, and that is not used up, answers:

    conditions  "when": text that some message must contain      "unless": text that no message may contain
                "last": text that the last message must contain  "offered": name of a tool in the request
                "times": how often the rule may answer (default: without limit)
    replies     "text": "..."
                "calls": [{"name": "calculator", "args": {"input": "2+2"}}]; args that are a string go as written
                "data": {...}   structured output, as a call of the first tool or as JSON text, whichever was asked for
                "status": 429   an HTTP error
                "cut": true     with "text": a stream that breaks off half way
                "finish": "length"   the finish reason           "headers": {"Retry-After": "1"}
                "raw": the body as written: text or bytes, or a list of pieces to send one by one
    timing      "delay": seconds before the first byte           "gap": seconds between words or pieces

A request that OpenAI would reject gets status 400 before any rule applies: see `find_openai_violations`.

If no rule matches, a default applies: each worker in a supervisor's enum is selected once before FINISH, any other
schema is filled with sample values, and everything else gets a short text.
"""

import argparse
import asyncio
import base64
import collections
import contextlib
import itertools
import json
import re
import struct
import threading
import zlib
from pathlib import Path

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
REASONING_MODEL = re.compile(r"o\d|gpt-[5-9](?!.*chat)")
call_ids = itertools.count(1)
Request = collections.namedtuple("Request", "head body")


def get_message_text(message):
    content = message.get("content") or ""
    if isinstance(content, list):
        return " ".join(part.get("text", "") for part in content if isinstance(part, dict))
    return content


def serialize_arguments(call):
    return call["args"] if isinstance(call["args"], str) else json.dumps(call["args"])


def find_openai_violations(request):
    """Yield the reason for each rule of OpenAI's Chat Completions API that `request` violates."""
    names = [tool["function"]["name"] for tool in request.get("tools") or () if "function" in tool]
    for name in names:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) or names.count(name) > 1:
            yield f"Invalid function name {name!r}: it must be unique and match '^[a-zA-Z0-9_-]{{1,64}}$'."
    if request.get("tools") == [] or (request.get("tool_choice") and not request.get("tools")):
        yield "Invalid 'tools': expected at least one item."
    if request.get("stream_options") and not request.get("stream"):
        yield "The 'stream_options' parameter is only allowed when 'stream' is enabled."
    yield from _find_message_violations(request["messages"])
    if REASONING_MODEL.match(name := request.get("model", "")):
        effort = request.get("reasoning_effort", "medium" if name.startswith(("gpt-5.6", "gpt-6")) else None)
        for field in ("max_tokens", "stop", *(() if effort == "none" else ("temperature", "top_p"))):
            if request.get(field) is not None:
                yield f"Unsupported parameter: '{field}' is not supported with this model."
        if names and effort not in (None, "none") and re.match(r"gpt-(5\.[4-9]|6)", name):
            yield f"Function tools with reasoning_effort are not supported for {name}. Please use /v1/responses."


def _find_message_violations(messages):
    open_call_ids = []
    for index, message in enumerate(messages):
        if not re.fullmatch(r"[^\s<|\\/>]+", message.get("name", "unnamed")):
            yield f"Invalid 'name' in message {index}: string does not match pattern."
        if message["role"] != "tool":
            if open_call_ids:
                break
            open_call_ids = [call["id"] for call in message.get("tool_calls") or ()]
        elif message["tool_call_id"] in open_call_ids:
            open_call_ids.remove(message["tool_call_id"])
        else:
            yield "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'."
    if open_call_ids:
        yield "An assistant message with 'tool_calls' must be followed by a tool message for each 'tool_call_id'."


def generate_sample(schema, pick):
    schema = next(iter(schema.get("anyOf", [])), schema)
    kind = schema.get("type")
    kind = kind[0] if isinstance(kind, list) else kind
    if "enum" in schema:
        return pick(schema["enum"])
    if kind == "object" or "properties" in schema:
        return {key: generate_sample(value, pick) for key, value in schema.get("properties", {}).items()}
    if kind == "array":
        return [generate_sample(schema.get("items", {}), pick)]
    return {"number": 1, "integer": 1, "boolean": True}.get(kind, "sample")


class ScriptedModel:
    def __init__(self, *rules):
        self.connections = 0
        self.set_rules(*rules)

    def __enter__(self):
        listening = threading.Event()

        async def run_server():
            self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
            async with await self.start_server() as server:
                listening.set()
                await self._stopping.wait()
                server.close()
                server.abort_clients()  # A graceful close would leave a connection with unsent data open.

        self._thread = threading.Thread(target=asyncio.run, args=(run_server(),), daemon=True)
        self._thread.start()
        if not listening.wait(30):
            raise TimeoutError("The scripted model did not start.")
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def set_rules(self, *rules):
        """Replace the rules and clear the log."""
        self.rules = [dict(rule) for rule in rules]
        self.log = collections.deque(maxlen=2000)
        self.embedded = []
        self.turns = collections.Counter()

    @property
    def requests(self):
        """The bodies of the chat requests."""
        return [json.loads(entry.body) for entry in list(self.log)]

    @property
    def headers(self):
        """The headers of the chat requests, by lower-case name."""
        return [
            {name.lower(): value for name, value in re.findall(r"(?m)^([\w-]+): *(.*)\r$", entry.head)}
            for entry in list(self.log)
        ]

    @property
    def targets(self):
        """The path and query of the chat requests, or their whole URL when the server is used as a proxy."""
        return [entry.head.split(" ", 2)[1] for entry in list(self.log)]

    def select_rule(self, request):
        texts = [get_message_text(message) for message in request["messages"]]
        conversation_text = "\n".join(texts)
        offered = [tool["function"]["name"] for tool in request.get("tools") or []]
        for rule in self.rules:
            if (
                rule.get("times", 1) > 0
                and rule.get("when", "") in conversation_text
                and rule.get("last", "") in texts[-1]
                and ("unless" not in rule or rule["unless"] not in conversation_text)
                and ("offered" not in rule or rule["offered"] in offered)
            ):
                if "times" in rule:
                    rule["times"] -= 1
                return rule
        return self.generate_default_rule(request)

    def generate_default_rule(self, request):
        tools = request.get("tools") or []
        forced = request.get("tool_choice") not in (None, "auto", "none")
        if tools and (forced or tools[0]["function"]["name"] == "route"):
            return {"data": generate_sample(tools[0]["function"].get("parameters", {}), self.select_next_option)}
        if schema := (request.get("response_format") or {}).get("json_schema"):
            return {"data": generate_sample(schema.get("schema", {}), self.select_next_option)}
        return {"text": "A scripted answer."}

    def select_next_option(self, options):
        ordered = sorted(options, key=lambda option: option == "FINISH")
        self.turns[repr(options)] += 1
        return ordered[(self.turns[repr(options)] - 1) % len(ordered)]

    async def handle_chat(self, received, writer):
        request = json.loads(received.body)
        self.log.append(received)
        if violation := next(find_openai_violations(request), None):
            return send_json(
                writer, {"error": {"message": violation, "type": "invalid_request_error"}}, {"status": 400}
            )
        rule = self.select_rule(request)
        if rule.get("delay"):
            await asyncio.sleep(rule["delay"])
        if "raw" in rule:
            return await send_raw_response(writer, request, rule)
        if "status" in rule:
            return send_json(writer, {"error": {"message": "scripted failure", "type": "server_error"}}, rule)
        text, calls = rule.get("text"), rule.get("calls", [])
        if "data" in rule and request.get("tools") and not request.get("response_format"):
            calls = [{"name": request["tools"][0]["function"]["name"], "args": rule["data"]}]
        elif "data" in rule:
            text = json.dumps(rule["data"], ensure_ascii=False)
        tool_calls = [
            {
                "index": index,
                "id": f"call_{next(call_ids)}",
                "type": "function",
                "function": {"name": call["name"], "arguments": serialize_arguments(call)},
            }
            for index, call in enumerate(calls)
        ]
        head = {"id": f"chatcmpl-{next(call_ids)}", "created": 1, "model": request.get("model", "scripted")}
        finish = rule.get("finish", "tool_calls" if tool_calls else "stop")
        if request.get("stream"):
            return await stream_completion(writer, request, rule, head, text, tool_calls, finish)
        message = {"role": "assistant", "content": text, **({"tool_calls": tool_calls} if tool_calls else {})}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return send_json(writer, {**head, "object": "chat.completion", "choices": [choice], "usage": USAGE}, rule)

    async def handle_request(self, received, writer):
        path = received.head.split(" ", 2)[1].split("?")[0]
        if path.endswith("/chat/completions"):
            await self.handle_chat(received, writer)
        elif path.endswith("/embeddings"):
            request = json.loads(received.body)
            self.embedded += get_embedding_inputs(request)
            send_json(writer, build_embeddings_response(request))
        elif path == "/script":
            self.set_rules(*json.loads(received.body))
            send_json(writer, {"rules": len(self.rules)})
        elif path == "/log":
            send_json(writer, self.requests)
        else:
            send_json(writer, {"error": {"message": f"no route {path}"}}, {"status": 404})

    async def handle_connection(self, reader, writer):
        self.connections += 1
        suppress_disconnect = contextlib.suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
        with suppress_disconnect, contextlib.closing(writer):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
                length = re.search(r"(?im)^content-length:\s*(\d+)", head)
                body = await reader.readexactly(int(length[1])) if length else b""
                await self.handle_request(Request(head, body), writer)
                await writer.drain()

    async def start_server(self, port=0):
        server = await asyncio.start_server(self.handle_connection, "127.0.0.1", port, backlog=4096)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        return server


def build_response_head(rule, content_type, length=None):
    framing = {"Transfer-Encoding": "chunked"} if length is None else {"Content-Length": length}
    headers = {"Content-Type": content_type, **framing, **rule.get("headers", {})}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {rule.get('status', 200)} Scripted\r\n{lines}\r\n".encode()


def encode_chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


async def send_raw_response(writer, request, rule):
    streamed = request.get("stream") and "status" not in rule
    writer.write(build_response_head(rule, "text/event-stream" if streamed else "application/json"))
    for piece in filter(None, rule["raw"] if isinstance(rule["raw"], list) else [rule["raw"]]):
        writer.write(encode_chunk(piece.encode() if isinstance(piece, str) else piece))
        await asyncio.sleep(rule.get("gap", 0))
    if rule.get("cut"):
        raise ConnectionResetError
    writer.write(encode_chunk(b""))


async def stream_completion(writer, request, rule, head, text, tool_calls, finish):
    head = {**head, "object": "chat.completion.chunk"}
    pending = [build_response_head(rule, "text/event-stream")]

    def append_event(payload):
        pending.append(encode_chunk(f"data: {payload}\n\n".encode()))

    def append_delta(change, reason=None):
        append_event(json.dumps({**head, "choices": [{"index": 0, "delta": change, "finish_reason": reason}]}))

    def flush_events():
        writer.write(b"".join(pending))
        pending.clear()

    append_delta({"role": "assistant", "content": ""})
    words = re.findall(r"\s*\S+\s*", text or "")
    for index, word in enumerate(words):
        if rule.get("cut") and index >= len(words) // 2:
            flush_events()
            raise ConnectionResetError
        append_delta({"content": word})
        if rule.get("gap"):
            flush_events()
            await asyncio.sleep(rule["gap"])
    for call in tool_calls:
        arguments = call["function"]["arguments"]
        half = len(arguments) // 2
        append_delta({"tool_calls": [{**call, "function": {**call["function"], "arguments": arguments[:half]}}]})
        append_delta({"tool_calls": [{"index": call["index"], "function": {"arguments": arguments[half:]}}]})
    append_delta({}, finish)
    if (request.get("stream_options") or {}).get("include_usage"):
        append_event(json.dumps({**head, "choices": [], "usage": USAGE}))
    append_event("[DONE]")
    pending.append(encode_chunk(b""))
    flush_events()


def get_embedding_inputs(request):
    inputs = request["input"]
    return [inputs] if isinstance(inputs, str) or isinstance(inputs[0], int) else inputs


def build_embeddings_response(request):
    size = request.get("dimensions") or 256
    rows = []
    for index, item in enumerate(get_embedding_inputs(request)):
        vector = [1e-6] * size
        for word in re.findall(r"\w+", str(item).lower()):
            vector[zlib.crc32(word.encode()) % size] += 1
        norm = sum(value * value for value in vector) ** 0.5
        vector = [value / norm for value in vector]
        if request.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack(f"<{size}f", *vector)).decode()
        rows.append({"object": "embedding", "index": index, "embedding": vector})
    return {"object": "list", "data": rows, "model": request.get("model"), "usage": USAGE}


def send_json(writer, payload, rule=None):
    body = json.dumps(payload).encode()
    writer.write(build_response_head(rule or {}, "application/json", len(body)) + body)


async def main(rules, port):
    model = ScriptedModel(*rules)
    server = await model.start_server(port)
    print(model.url, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=0, help="default: any free port; the base URL is printed")
    parser.add_argument("--script", type=Path)
    options = parser.parse_args()
    asyncio.run(main(json.loads(options.script.read_bytes()) if options.script else (), options.port))

"""Every implementation calls this model server. Its reply depends only on the request, so runs are independent."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time

from tests.support.scripted_model import ScriptedModel, build_response_head, encode_chunk, get_message_text

TOKEN_INTERVAL_SECONDS = 0.005
TIMESTAMP_TOKEN_COUNT = 300


def build_reply(agent_name, reply_size=0):
    """Return the reply of `agent_name`: 100 words, which total about `reply_size` bytes if `reply_size` is not 0."""
    return f"done-{agent_name} " + ("x" * (reply_size // 100) + " " if reply_size else "word ") * 98 + "end"


class StatelessModel(ScriptedModel):
    def __init__(self, delay=0, reply_size=0, token_interval=TOKEN_INTERVAL_SECONDS):
        super().__init__()
        self.delay, self.reply_size, self.token_interval = delay, reply_size, token_interval

    def select_rule(self, request):
        self.log.clear()
        return {"delay": self.delay, "gap": self.token_interval, **self._select_reply(request["messages"])}

    def _select_reply(self, messages):
        role, _, detail = get_message_text(messages[0])[1:].partition("]")[0].partition(" ")
        if role == "boss":
            texts = (get_message_text(message) for message in reversed(messages))
            _, marker, reply = next(text for text in texts if text.startswith(("done-", "ask"))).rpartition("done-w")
            completed_count = int(reply.partition(" ")[0]) if marker else 0
            choice = f"w{completed_count + 1}" if completed_count < int(detail) else "FINISH"
            return {"data": {"reasoning": "It is their turn.", "next": choice, "instructions": "Go on."}}
        if role == "parallel":
            is_done = any(get_message_text(message).startswith("done-") for message in messages)
            choices = ["FINISH"] if is_done else [f"w{number + 1}" for number in range(int(detail))]
            return {"data": {"reasoning": "They are independent.", "next": choices, "instructions": "Go on."}}
        if "CREATE TABLE" in get_message_text(messages[0]):
            return {"text": "SELECT count(price) FROM data"}
        if role == "agent" and messages[-1]["role"] != "tool":
            return {"calls": [{"name": "calculator", "args": {"input": "6*7"}}]}
        return {
            "text": build_reply(role, self.reply_size),
            **({"delay": float(detail)} if detail[:1].isdigit() else {}),
        }

    async def handle_chat(self, received, writer):
        if b"[clock]" not in received.body[:400]:
            await super().handle_chat(received, writer)
            return
        # Each token is the monotonic time at which it was sent.
        writer.write(build_response_head({}, "text/event-stream"))
        for number in range(TIMESTAMP_TOKEN_COUNT + 1):
            await asyncio.sleep(TOKEN_INTERVAL_SECONDS)
            is_last = number == TIMESTAMP_TOKEN_COUNT
            delta = {} if is_last else {"role": "assistant", "content": f"{time.monotonic():.6f} "}
            event = {"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": "stop" if is_last else None}]}
            writer.write(encode_chunk(f"data: {json.dumps(event)}\n\n".encode()))
        writer.write(encode_chunk(b"data: [DONE]\n\n") + encode_chunk(b""))


@contextlib.contextmanager
def start_model_server(**options):
    """Run the model in a separate process, so that its CPU time is not measured, and yield its URL."""
    command = [sys.executable, "-m", __name__, json.dumps(options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


async def _serve_model(options):
    model = StatelessModel(**options)
    server = await model.start_server()
    print(model.url, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve_model(json.loads(sys.argv[1])))

"""Stream a team's reasoning over a WebSocket, with a tool that acts for the connected user.

python examples/websocket_team.py [QUESTION] [--dry-run] [--port PORT]

Without `--port`, the script connects to itself as one user, prints the events of one question and exits.
"""

import argparse
import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import ClientSession, WSMsgType, web
from langgraph.prebuilt import ToolRuntime

from orchestrator import Done, Event, Failed, Flow, Limits, Routed, RunError, Token, ToolReturned, load


@dataclass(frozen=True)
class User:
    name: str
    notes: str


USERS_BY_TOKEN = {  # A real service verifies the token with its identity provider.
    "token-of-ada": User("ada", "Low tide at Gull Point is at 06:40."),
    "token-of-bob": User("bob", "The north beach is closed."),
}
TEAM = web.AppKey("team", Flow)


def read_notes(runtime: ToolRuntime[User]) -> str:
    """Read the current user's field notes."""
    return runtime.context.notes


def serialize_event(event: Event) -> dict[str, str] | None:
    match event:
        case Routed():
            text = f"{event.reason} Next: {event.next}"
        case Token():
            text = event.text
        case ToolReturned():
            text = f"{event.use.tool} -> {event.use.output}"
        case Done():
            text = event.result.text
        case Failed():
            text = event.message
        case _:
            return None
    return {"type": event.type, "agent": event.agent, "text": text}


async def handle_chat(request: web.Request) -> web.WebSocketResponse:
    user = USERS_BY_TOKEN.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
    if user is None:
        raise web.HTTPUnauthorized
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        if message.type != WSMsgType.TEXT:
            continue
        events = request.app[TEAM].astream(
            message.data, session=user.name, context=user, limits=Limits(run_seconds=120)
        )
        with suppress(RunError, ConnectionResetError):  # The client has received `Failed`, or has disconnected.
            async with aclosing(events):  # Closing the stream cancels the run.
                async for event in events:
                    if data := serialize_event(event):
                        await socket.send_json(data)
    return socket


async def send_question(port: int, question: str) -> None:
    async with (
        ClientSession(headers={"Authorization": "Bearer token-of-ada"}) as client,
        client.ws_connect(f"ws://127.0.0.1:{port}/chat") as socket,
    ):
        await socket.send_str(question)
        async for message in socket:
            data = message.json()
            print(data["text"] if data["type"] == "token" else f"\n[{data['type']}] {data['text']}\n", end="")
            if data["type"] in ("done", "error"):
                break


async def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "question", nargs="?", default="Write a short guide to tide pools, and check it against my notes"
    )
    parser.add_argument("--dry-run", action="store_true", help="use stand-ins, and need no key")
    parser.add_argument("--port", type=int, default=0, help="serve ws://127.0.0.1:PORT/chat until interrupted")
    arguments = parser.parse_args()

    app = web.Application()
    path = Path(__file__).with_name("team.yaml")
    app[TEAM] = load(path, db=":memory:", replace={"Calculator": read_notes}, dry_run=arguments.dry_run)
    app[TEAM].check_requirements()
    app.router.add_get("/chat", handle_chat)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", arguments.port).start()
        await (asyncio.Event().wait() if arguments.port else send_question(runner.addresses[0][1], arguments.question))
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())

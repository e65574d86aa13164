"""The team workload on other agent frameworks, and on HTTP alone, which is the lower bound.

Each is orchestrated in code: an agent with a typed output routes, and the caller runs the selected worker. Telemetry
and tracing are off, and none of them stores the session.
"""

import contextlib
import os
from typing import Literal

from pydantic import BaseModel

AGNO, OPENAI_AGENTS, PYDANTIC_AI, BARE_HTTP = "Agno", "openai-agents", "pydantic-ai", "aiohttp and orjson alone"
_MODEL_NAME, _SUPERVISOR_PROMPT, _WORKER_NAMES = "gpt-4o-mini", "[boss 3]", ("w1", "w2", "w3")


class Route(BaseModel):
    reasoning: str
    next: Literal["FINISH", "w1", "w2", "w3"]
    instructions: str


class AgnoTeam:
    def __init__(self):
        from agno.agent import Agent
        from agno.models.openai import OpenAIChat

        options = {"model": OpenAIChat(id=_MODEL_NAME), "telemetry": False}
        self._supervisor = Agent(system_message=_SUPERVISOR_PROMPT, output_schema=Route, **options)
        self._workers = {name: Agent(system_message=f"[{name}]", **options) for name in _WORKER_NAMES}

    async def select_worker(self, transcript):
        return (await self._supervisor.arun(transcript)).content.next

    async def fetch_reply(self, name, transcript):
        return (await self._workers[name].arun(transcript)).content

    async def stream_reply(self, name, transcript):
        async for event in self._workers[name].arun(transcript, stream=True):
            yield event.content


class OpenAIAgentsTeam:
    def __init__(self):
        import agents

        agents.set_default_openai_api("chat_completions")
        agents.set_tracing_disabled(True)
        self._runner = agents.Runner
        self._supervisor = agents.Agent("Boss", model=_MODEL_NAME, instructions=_SUPERVISOR_PROMPT, output_type=Route)
        self._workers = {
            name: agents.Agent(name, model=_MODEL_NAME, instructions=f"[{name}]") for name in _WORKER_NAMES
        }

    async def select_worker(self, transcript):
        return (await self._runner.run(self._supervisor, transcript)).final_output.next

    async def fetch_reply(self, name, transcript):
        return (await self._runner.run(self._workers[name], transcript)).final_output

    async def stream_reply(self, name, transcript):
        async for event in self._runner.run_streamed(self._workers[name], transcript).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta


class PydanticAITeam:
    def __init__(self):
        from pydantic_ai import Agent

        model = f"openai-chat:{_MODEL_NAME}"
        self._supervisor = Agent(model, instructions=_SUPERVISOR_PROMPT, output_type=Route)
        self._workers = {name: Agent(model, instructions=f"[{name}]") for name in _WORKER_NAMES}

    async def select_worker(self, transcript):
        return (await self._supervisor.run(transcript)).output.next

    async def fetch_reply(self, name, transcript):
        return (await self._workers[name].run(transcript)).output

    async def stream_reply(self, name, transcript):
        async with self._workers[name].run_stream(transcript) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text


class BareHttpTeam:
    def __init__(self):
        import aiohttp
        import orjson

        self._json, self.session = orjson, aiohttp.ClientSession()
        self._url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"

    def _post_request(self, prompt, transcript, **fields):
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": transcript}]
        body = self._json.dumps({"model": _MODEL_NAME, "messages": messages, **fields})
        return self.session.post(self._url, data=body)

    async def _fetch_content(self, prompt, transcript):
        async with self._post_request(prompt, transcript) as response:
            return self._json.loads(await response.read())["choices"][0]["message"]["content"]

    async def select_worker(self, transcript):
        return self._json.loads(await self._fetch_content(_SUPERVISOR_PROMPT, transcript))["next"]

    async def fetch_reply(self, name, transcript):
        return await self._fetch_content(f"[{name}]", transcript)

    async def stream_reply(self, name, transcript):
        async with self._post_request(f"[{name}]", transcript, stream=True) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    yield self._json.loads(line[6:])["choices"][0]["delta"].get("content")


TEAMS = {AGNO: AgnoTeam, OPENAI_AGENTS: OpenAIAgentsTeam, PYDANTIC_AI: PydanticAITeam, BARE_HTTP: BareHttpTeam}


@contextlib.asynccontextmanager
async def open_team_client(framework):
    """Yield the `send_question` function of `open_client` for the team of three on `framework`."""
    team = TEAMS[framework]()

    async def run_worker(name, transcript, on_token):
        if on_token is None:
            return await team.fetch_reply(name, transcript)
        tokens = []
        async for token in team.stream_reply(name, transcript):
            if token:
                on_token(token)
                tokens.append(token)
        return "".join(tokens)

    async def send_question(question, session, on_token):
        transcript, reply = question, ""
        while (name := await team.select_worker(transcript)) != "FINISH":
            reply = await run_worker(name, transcript, on_token)
            transcript += f"\n{reply}"
        return reply

    async with getattr(team, "session", contextlib.nullcontext()):
        yield send_question

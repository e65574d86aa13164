"""These soak tests run on one host, with SQLite."""

import asyncio
import itertools
import os
import random
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import aiohttp

from orchestrator import RunError
from orchestrator.storage.sessions import Session
from tests.support.cluster import Deployment
from tests.support.durable import FLOWS, build_payment_rules, list_sessions, load_flow, read_payments
from tests.support.flowise import SequentialBuilder, get_request_text
from tests.support.scripted_model import ScriptedModel

EXPECTED_ANSWER = "Paid in full."


class PaymentModel(ScriptedModel):
    """This model calls `pay` with the name in the question `Pay NAME`, so the payment log counts calls per run."""

    def __init__(self, *rules):
        super().__init__(*rules)
        self.receipts = set()
        """The names whose tool call has completed, as shown by a tool result in a later request."""

    def select_rule(self, request):
        rule = super().select_rule(request)
        self.receipts.update(re.findall(r"Receipt for (\w+)", get_request_text(request)))
        if "calls" in rule:
            return rule | {
                "calls": [{"name": "pay", "args": {"whom": re.findall(r"Pay (\w+)", get_request_text(request))[-1]}}]
            }
        return rule


def configure_environment(model):
    os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="scripted")


async def post_prediction(http, url, flow, session, question, **body):
    body = {"question": question, "chatId": session, **body}
    async with http.post(f"{url}/api/v1/prediction/{flow}", json=body) as response:
        return await response.json()


def create_http_client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(600))


async def read_stored_turns(flow):
    """Return the turns that did not fail, by session of `flow`, and the sessions with an unfinished run."""

    def read_sessions(backend):
        sessions = [info for info in list_sessions(backend) if info.flow.partition("@")[0] == flow.id]
        turns = {
            info.session: [turn for turn in Session(info.flow, info.session).load_turns(backend) if not turn.error]
            for info in sessions
        }
        return turns, [info.session for info in sessions if info.unfinished]

    return await flow.get_database().read(read_sessions)


def is_database_intact(path):
    """Check a copy of the database at `path`, so that the next server must still recover the original."""
    for file in Path().glob("copy.db*"):
        file.unlink()
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copy(f"{path}{suffix}", f"copy.db{suffix}")
    with closing(sqlite3.connect("copy.db")) as connection:
        return connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def run_server_kills(count):
    """Kill a server `count` times under load from 24 clients, and then resume every interrupted run."""
    rng, numbers, answered, error_responses, intact_count = random.Random(1), itertools.count(), set(), [], 0

    async def call_until_killed(http, url, kind, first_response):
        with suppress(aiohttp.ClientError):
            while True:
                name = f"n{next(numbers)}"
                response = await post_prediction(http, url, kind, name, f"Pay {name}")
                answered.add(name) if response.get("text") == EXPECTED_ANSWER else error_responses.append(response)
                first_response.set()

    with (
        PaymentModel(*build_payment_rules(delay=0.02)) as model,
        Deployment(Path.cwd(), "soak.db", model, FLOWS) as deployment,
    ):
        for _ in range(count):
            server, first_response = deployment.start_server(), asyncio.Event()
            async with create_http_client() as http, asyncio.TaskGroup() as task_group:
                for kind in itertools.islice(itertools.cycle(FLOWS), 24):
                    task_group.create_task(call_until_killed(http, server.url, kind, first_response))
                await asyncio.wait_for(first_response.wait(), 120)
                await asyncio.sleep(rng.uniform(0, 0.5))
                server.kill_and_wait()
            intact_count += is_database_intact("soak.db")

        configure_environment(model)
        stored, interrupted, resumed_count, finished = set(), [], 0, set(model.receipts)
        for kind, export in FLOWS.items():
            flow = load_flow(export, "soak.db", file=f"flows/{kind}.json")
            turns, unfinished = await read_stored_turns(flow)
            stored |= {
                name
                for name, session_turns in turns.items()
                if [turn.result.text for turn in session_turns] == [EXPECTED_ANSWER]
            }
            interrupted += unfinished
            for offset in range(0, len(unfinished), 50):
                results = await asyncio.gather(
                    *(flow.aresume(session=name) for name in unfinished[offset : offset + 50])
                )
                resumed_count += sum(result.text == EXPECTED_ANSWER for result in results)

    payment_counts = Counter(read_payments())
    metrics = {"kills": count, "sound": intact_count, "answered": len(answered), "lost": len(answered - stored)}
    metrics |= {"refused": len(error_responses), "cut off": len(interrupted), "resumed": resumed_count}
    repeated = {name for name, call_count in payment_counts.items() if call_count > 1}
    metrics |= {
        "finished tools run again": len(repeated & finished),
        "tools in flight run again": len(repeated - finished),
    }
    intact = intact_count == count and answered <= stored and not error_responses
    return metrics, intact and resumed_count == len(interrupted) and not repeated & finished


class FlakyModel(PaymentModel):
    FAULTS = ({"status": 429}, {"status": 500}, {"status": 503}, {"raw": '{"choices": [', "cut": True})
    rng, call_count, failure_count = random.Random(2), 0, 0

    def select_rule(self, request):
        self.call_count += 1
        if self.rng.random() < 0.2:
            self.failure_count += 1
            return self.rng.choice(self.FAULTS)
        return super().select_rule(request)


async def run_model_faults(count):
    """Execute `count` team runs, 100 concurrently, while 20% of the model calls fail."""
    semaphore = asyncio.Semaphore(100)

    async def run_team(name):
        async with semaphore:
            try:
                return "finished" if (await flow.arun(f"Pay {name}", session=name)).text == EXPECTED_ANSWER else "wrong"
            except RunError as error:
                return "failed cleanly" if error.problems[0].node else "wrong"

    with FlakyModel(*build_payment_rules()) as model:
        configure_environment(model)
        flow = load_flow(FLOWS["team"], "soak.db")
        outcomes = Counter(await asyncio.gather(*(run_team(f"n{number}") for number in range(count))))
    repeated = len(read_payments()) - len(set(read_payments()))
    metrics = {
        "runs": count,
        "model calls": model.call_count,
        "faults": model.failure_count,
        **outcomes,
        "repeated tools": repeated,
    }
    return metrics, outcomes["finished"] >= 0.99 * count and not (outcomes["wrong"] or repeated)


class EchoModel(ScriptedModel):
    """This model replies with every `<tag>` in the request, after a random delay that reorders the runs."""

    rng = random.Random(3)

    def select_rule(self, request):
        return {"text": " ".join(re.findall(r"<\w+>", get_request_text(request))), "delay": self.rng.uniform(0.5, 1.5)}


async def run_session_isolation(count):
    """Run `count` concurrent sessions of 3 turns, each with unique tags in its history, state and variables."""
    canvas = SequentialBuilder(state={"stateMemoryUI": [{"key": "seen", "type": "Append"}]})
    prompt = {"systemMessagePrompt": "{variable} {state}"}
    prompt["promptValues"] = {"variable": "$vars.tag", "state": "$flow.state.seen"}
    update = [{"key": "seen", "value": "$vars.note"}]
    flows = {"echo": canvas.add_end(canvas.add_llm("Echo", updateStateMemoryUI=update, **prompt))}
    settings = f'[server]\nruns = {count}\noverrides = ["vars"]\n[variables]\ntag = ""\nnote = ""'

    async def run_session(http, name):
        expected, mismatch_count = set(), 0
        for turn in range(3):
            variables = {"tag": f"<{name}_variable{turn}>", "note": f"<{name}_state{turn}>"}
            question = f"<{name}_question{turn}>"
            response = await post_prediction(
                http, server.url, "echo", name, question, overrideConfig={"vars": variables}
            )
            expected |= {question, variables["tag"]}
            mismatch_count += set(response.get("text", "").split()) != expected
            expected.add(variables["note"])
        return mismatch_count

    with EchoModel() as model, Deployment(Path.cwd(), "soak.db", model, flows, settings) as deployment:
        server = deployment.start_server()
        async with create_http_client() as http:
            mismatch_count = sum(await asyncio.gather(*(run_session(http, f"s{number}") for number in range(count))))
    metrics = {"sessions": count, "turns": 3 * count, "turns that saw more or less than their own": mismatch_count}
    return metrics, not mismatch_count

"""These soak tests run two servers and their workers on a temporary PostgreSQL server."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from benchmarks.soak.single_host import (
    EXPECTED_ANSWER,
    PaymentModel,
    create_http_client,
    post_prediction,
    read_stored_turns,
)
from tests.support.cluster import Deployment
from tests.support.durable import FLOWS, build_payment_rules, load_flow, read_payments
from tests.support.postgres import find_programs, run_postgres_server


@contextmanager
def start_deployment(delay, worker_runs):
    if (programs := find_programs()) is None:
        raise SystemExit("No PostgreSQL was found: see tests/support/postgres.py.")
    settings = f"[cluster]\nservers_work = false\nworker_runs = {worker_runs}"
    with (
        run_postgres_server(programs) as postgres,
        PaymentModel(*build_payment_rules(delay=delay)) as model,
        Deployment(Path.cwd(), postgres.create_database(), model, {"team": FLOWS["team"]}, settings) as deployment,
    ):
        yield postgres, deployment, [server.url for server in (deployment.start_server(), deployment.start_server())]


async def count_answers(urls, names, concurrency):
    """Send a run for each of `names` to `urls`, round-robin, and return the number of correct answers."""
    semaphore = asyncio.Semaphore(concurrency)

    async def send_question(url, name):
        async with semaphore:
            return (await post_prediction(http, url, "team", name, f"Pay {name}")).get("text") == EXPECTED_ANSWER

    async with create_http_client() as http:
        return sum(await asyncio.gather(*map(send_question, itertools.cycle(urls), names)))


async def run_cluster_failures(count):
    """Kill a worker after a third of `count` runs, and crash and restart the database after two thirds."""

    async def inject_failure(fraction, trigger_failure):
        while len(read_payments()) < count * fraction:  # noqa: ASYNC110 (the payment log is a file and must be polled)
            await asyncio.sleep(0.01)
        await asyncio.to_thread(trigger_failure)

    with start_deployment(delay=0.2, worker_runs=20) as (postgres, deployment, urls):
        killed_worker, surviving_worker = deployment.start_worker(), deployment.start_worker()
        assert killed_worker.name != surviving_worker.name
        names = [f"n{number}" for number in range(count)]
        answer_count, *_ = await asyncio.gather(
            count_answers(urls, names, concurrency=40),
            inject_failure(1 / 3, killed_worker.kill_and_wait),
            inject_failure(2 / 3, postgres.restart),
        )
        turns, unfinished = await read_stored_turns(load_flow(FLOWS["team"], deployment.db, file="flows/team.json"))
        requeued_count = int(surviving_worker.wait_for_log(r"Requeued (\d+) runs")[1])
    stored_once_count = sum(len(turns.get(name, ())) == 1 for name in names)
    metrics = {"runs": count, "answered": answer_count, "stored once": stored_once_count, "taken over": requeued_count}
    metrics["tools in flight that ran again"] = sum(call_count > 1 for call_count in Counter(read_payments()).values())
    return metrics, answer_count == stored_once_count == count and not unfinished


async def measure_worker_scaling(count):
    """Compare the throughput of 1 and 2 workers. Each executes 4 concurrent runs of 4 model calls of 0.5 seconds."""
    rates = []
    with start_deployment(delay=0.5, worker_runs=4) as (_, deployment, urls):
        for worker_count in (1, 2):
            assert deployment.start_worker().name
            await count_answers(urls, [f"warm{worker_count}_{number}" for number in range(16)], concurrency=16)
            start_time = time.monotonic()
            answer_count = await count_answers(
                urls, [f"n{worker_count}_{number}" for number in range(count)], concurrency=32
            )
            rates.append(answer_count / (time.monotonic() - start_time))
    one_worker_rate, two_worker_rate = rates
    metrics = {
        "runs each": count,
        "one worker": f"{one_worker_rate:.2f}/s",
        "two": f"{two_worker_rate:.2f}/s",
        "ratio": f"{two_worker_rate / one_worker_rate:.2f}",
    }
    return metrics, two_worker_rate >= 1.8 * one_worker_rate

"""Servers that share a database share their rate limits."""

import asyncio
from contextlib import contextmanager
from pathlib import Path

import pytest

from orchestrator.storage.database import Database
from orchestrator.storage.postgres import PostgresBackend
from orchestrator.storage.request_counts import increment_request_count
from orchestrator.storage.sqlite import SqliteBackend
from tests.server.test_auth import build_keys
from tests.support.fastgpt import FastGPTBuilder
from tests.support.server import save_flows, serve_flows


@contextmanager
def serve_twice(**server_settings):
    canvas = FastGPTBuilder()
    canvas.add_answer("Hello.", canvas.start)
    path, settings = save_flows("flows", hello=canvas), {"server": server_settings}
    with serve_flows(path, settings=settings) as first, serve_flows(path, settings=settings) as second:
        yield first, second


def test_requests_to_either_server_count_against_one_limit():
    with serve_twice(rate=3, keys=build_keys(ada={}, bob={})) as servers:
        responses = [server.post_prediction("hello", key="ada") for server in servers * 3]
        assert servers[1].post_prediction("hello", key="bob").status_code == 200
    assert [response.status_code for response in responses] == [200, 200, 200, 429, 429, 429]
    assert 0 < int(responses[-1].headers["retry-after"]) <= 60


async def test_expired_window_is_deleted_and_starts_again():
    database = Database(SqliteBackend(Path("counts.db")))

    def count_requests(backend):
        requests = [("ada", 100), ("bob", 101), ("ada", 109), ("ada", 111)]
        counts = [increment_request_count(backend, caller, now, 10) for caller, now in requests]
        return counts, backend.execute("SELECT caller FROM canvas_request_counts WHERE caller <> ''")

    assert await database.write(count_requests) == ([(1, 110), (1, 111), (2, 110), (1, 121)], [("ada",)])


@pytest.mark.slow
async def test_connections_that_count_in_opposite_orders_lose_no_request(postgres):
    callers = [f"caller-{index}" for index in range(50)]

    async def count_callers(database, ordered_callers):
        return await database.write(
            lambda backend: {caller: increment_request_count(backend, caller, 100, 10)[0] for caller in ordered_callers}
        )

    first, second = Database(PostgresBackend(postgres)), Database(PostgresBackend(postgres))
    for database in (first, second):
        await database.read(lambda _: None)
    counts = await asyncio.gather(count_callers(first, callers), count_callers(second, callers[::-1]))
    assert {counts[0][caller] + counts[1][caller] for caller in callers} == {3}

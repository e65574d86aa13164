"""A cluster of two servers that only enqueue runs, and separate workers, on one PostgreSQL database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import mcp
import psycopg
import pytest

from orchestrator.cli import main
from tests.support.cluster import Deployment
from tests.support.durable import APPROVAL, FLOWS, build_payment_rules
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref
from tests.support.flowise import build_chat, get_request_text
from tests.support.scripted_model import ScriptedModel
from tests.support.server import ServerClient, iter_events, join_token_events, serve_flows, wait_until

pytestmark = pytest.mark.slow

WORDS = "".join(f"word{index} " for index in range(100)).strip()


def build_login_flow():
    builder = FastGPTBuilder({"key": "token", "type": "password"})
    form = builder.add_form("Log in", [{"key": "pin", "type": "password"}], builder.start)
    code = f"const main = () => ({{size: '{get_variable_ref('token')}{form['pin']}'.length}})"
    code_node = builder.add_code(code, form, outputs=["size"])
    builder.add_answer(str(code_node["size"]), code_node)
    return builder


@pytest.fixture(scope="module")
def deployment(postgres_server, tmp_path_factory):
    """Start one deployment for the module, because its processes take seconds to start."""
    flows = {"chat": build_chat(), "approval": APPROVAL, "login": build_login_flow(), **FLOWS}
    settings = "[cluster]\nservers_work = false"
    directory, db = tmp_path_factory.mktemp("cluster"), postgres_server.create_database()
    with ScriptedModel() as model, Deployment(directory, db, model, flows, settings) as cluster:
        servers, cluster.workers = (
            [cluster.start_server(), cluster.start_server()],
            [cluster.start_worker(), cluster.start_worker()],
        )
        cluster.model = model
        cluster.first_server, cluster.second_server = (
            cluster.enter_context(ServerClient(base_url=server.url, timeout=90, trust_env=False)) for server in servers
        )
        assert all(worker.name for worker in cluster.workers)
        yield cluster


@pytest.fixture
def cluster(deployment):
    deployment.model.set_rules()
    if all(worker.poll() is not None for worker in deployment.workers):
        deployment.workers = [deployment.start_worker()]
    (deployment.directory / "payments").unlink(missing_ok=True)
    with ThreadPoolExecutor() as deployment.executor:
        yield deployment


def query_rows(cluster, sql, *parameters):
    with psycopg.connect(cluster.db) as connection:
        return connection.execute(sql, parameters).fetchall()


def count_turns(cluster, session):
    return query_rows(cluster, "SELECT count(*) FROM canvas_turns WHERE session = %s AND failed = 0", session)[0][0]


def test_tokens_are_streamed_through_the_database_in_batches(cluster):
    cluster.model.set_rules({"text": WORDS, "gap": 0.005})
    before = query_rows(cluster, "SELECT count(*) FROM dbos.streams")[0][0]
    events = cluster.first_server.stream_prediction("chat", chatId="batches")
    assert (join_token_events(events), events[-1][0]) == (WORDS, "end")
    assert 1 < query_rows(cluster, "SELECT count(*) FROM dbos.streams")[0][0] - before < 100
    assert query_rows(cluster, "SELECT DISTINCT serialization FROM dbos.streams") == [("portable_json",)]


def test_second_server_resumes_a_paused_run(cluster):
    cluster.model.set_rules(*build_payment_rules())
    assert cluster.first_server.post_prediction("approval", "Pay Ada", chatId="pause").json()["action"]
    assert (
        cluster.second_server.post_prediction("approval", "approve", chatId="pause").json()["text"] == "Paid in full."
    )
    assert cluster.read_payments() == ["ada"]


async def test_run_that_paused_over_ag_ui_is_answered_over_mcp_on_the_second_server(cluster):
    cluster.model.set_rules(*build_payment_rules())
    body = {"threadId": "agents", "runId": "1", "messages": [{"id": "1", "role": "user", "content": "Pay Ada"}]}
    assert '"type":"interrupt"' in cluster.first_server.post("/api/v1/ag-ui/approval", json=body).text
    async with mcp.Client(str(cluster.second_server.base_url.join("/mcp"))) as client:
        result = await client.call_tool("approval", {"question": "approve", "session": "agents"})
    assert (result.content[0].text, cluster.read_payments()) == ("Paid in full.", ["ada"])


def test_queue_stores_no_plaintext_password(cluster):
    for message, extra_fields in (("Hi", {"variables": {"token": "open-sesame"}}), ('{"pin": "pin-sesame"}', {})):
        body = {"model": "login", "chatId": "login", "messages": [{"role": "user", "content": message}], **extra_fields}
        reply = cluster.first_server.post("/api/v1/chat/completions", json=body).json()
    assert reply["choices"][0]["message"]["content"] == "21"
    tables = query_rows(cluster, "SELECT tablename FROM pg_tables WHERE schemaname = 'dbos'")
    stored = repr([query_rows(cluster, f"SELECT * FROM dbos.{table}") for (table,) in tables])
    assert "sealed:" in stored
    assert "sesame" not in stored


def test_failure_names_its_node(cluster):
    cluster.model.set_rules({"status": 400})
    response = cluster.first_server.post_prediction("chat")
    assert response.status_code == 500
    assert "conversationChain_0" in response.json()["message"]


def test_sessionless_run_leaves_no_session(cluster):
    before = query_rows(cluster, "SELECT count(*) FROM canvas_sessions")
    body = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}]}
    assert "A scripted answer." in cluster.first_server.post("/api/v1/chat/completions", json=body).text
    assert query_rows(cluster, "SELECT count(*) FROM canvas_sessions") == before


def test_second_server_follows_an_active_run(cluster):
    cluster.model.set_rules({"text": WORDS, "gap": 0.02})
    future = cluster.executor.submit(cluster.first_server.stream_prediction, "chat", chatId="follow")
    wait_until(lambda: cluster.model.requests)
    assert join_token_events(iter_events(cluster.second_server.get("/api/v1/prediction/chat/follow"))) == WORDS
    assert (join_token_events(future.result()), len(cluster.model.requests)) == (WORDS, 1)
    assert cluster.second_server.get("/api/v1/prediction/chat/never").status_code == 404


def test_run_survives_the_death_of_its_server(cluster):
    origin_server = cluster.start_server()
    cluster.model.set_rules({"text": WORDS, "gap": 0.02})
    with ServerClient(base_url=origin_server.url, timeout=90, trust_env=False) as client:
        cluster.executor.submit(client.stream_prediction, "chat", chatId="orphan")
        wait_until(lambda: cluster.model.requests)
        origin_server.kill_and_wait()
    assert join_token_events(iter_events(cluster.second_server.get("/api/v1/prediction/chat/orphan"))) == WORDS
    assert count_turns(cluster, "orphan") == 1


def test_second_server_aborts_an_active_run(cluster):
    cluster.model.set_rules({"text": "Late.", "delay": 60, "times": 1})
    future = cluster.executor.submit(cluster.first_server.post_prediction, "chat", "Slow", chatId="stop")
    wait_until(lambda: cluster.model.requests)
    assert cluster.second_server.put("/api/v1/chatmessage/abort/chat/stop").is_success
    assert future.result().status_code == 409
    assert cluster.first_server.post_prediction("chat", "Next", chatId="stop").is_success
    assert "Slow" not in get_request_text(cluster.model.requests[-1])


def test_run_survives_a_database_restart(cluster, postgres_server):
    cluster.model.set_rules(*build_payment_rules(delay=0.3))
    future = cluster.executor.submit(cluster.first_server.stream_prediction, "team", chatId="restart")
    wait_until(cluster.read_payments)
    postgres_server.restart()
    assert (join_token_events(future.result()), cluster.read_payments()) == ("Paid in full.", ["ada"])
    assert count_turns(cluster, "restart") == 1


def test_dead_workers_run_is_recovered_before_the_next_turn(cluster):
    if sum(worker.poll() is None for worker in cluster.workers) < 2:
        cluster.workers.append(cluster.start_worker())
    reply = {"last": "Receipt for", "text": WORDS}
    cluster.model.set_rules(
        *build_payment_rules({"last": "Thanks", "text": "Welcome."}, reply | {"gap": 0.1, "times": 1}, reply)
    )
    token_received = threading.Event()

    def stream_first_turn():
        events, body = [], {"question": "Pay Ada", "chatId": "death", "streaming": True}
        with cluster.first_server.stream("POST", "/api/v1/prediction/chain", json=body) as response:
            for name, data in iter_events(response):
                events.append((name, data))
                if name == "token":
                    token_received.set()
        return events

    future = cluster.executor.submit(stream_first_turn)
    assert token_received.wait(60)
    next_turn = cluster.executor.submit(cluster.second_server.post_prediction, "chain", "Thanks", chatId="death")
    wait_until(lambda: query_rows(cluster, "SELECT 1 FROM dbos.workflow_status WHERE status = 'ENQUEUED'"))
    [(name,)] = query_rows(cluster, "SELECT executor_id FROM dbos.workflow_status WHERE status = 'PENDING'")
    next(worker for worker in cluster.workers if worker.name == name).kill_and_wait()

    assert (join_token_events(future.result()), cluster.read_payments()) == (WORDS, ["ada"])
    assert next_turn.result().json()["text"] == "Welcome."
    assert WORDS in get_request_text(cluster.model.requests[-1])
    assert (len(cluster.model.requests), count_turns(cluster, "death")) == (4, 2)


def test_terminated_worker_finishes_its_runs(cluster):
    cluster.model.set_rules({"text": "Finished.", "delay": 1})
    future = cluster.executor.submit(cluster.first_server.post_prediction, "chat", chatId="last")
    wait_until(lambda: cluster.model.requests)
    live_workers = [worker for worker in cluster.workers if worker.poll() is None]
    for worker in live_workers:
        worker.terminate()
    assert future.result().json()["text"] == "Finished."
    assert {worker.wait(60) for worker in live_workers} == {0}


def test_single_server_runs_turns_and_deletes_expired_runs(postgres, postgres_server, model, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", postgres_server.password)
    with serve_flows({"chat": build_chat()}, db=postgres.replace(f":{postgres_server.password}", "")) as server:
        assert server.post_prediction("chat").json()["text"] == "A scripted answer."

        with psycopg.connect(postgres, autocommit=True) as connection:
            queue_rows_sql = "SELECT 1 FROM dbos.workflow_status UNION SELECT 1 FROM dbos.streams"
            assert connection.execute(queue_rows_sql).fetchall()
            monkeypatch.setattr("orchestrator.server.cluster.worker.RUN_RETENTION", timedelta(0))
            wait_until(lambda: not connection.execute(queue_rows_sql).fetchall())


def test_worker_requires_postgres(capsys):
    assert main(["worker", "flows", "--db", "memory.db"]) == 2
    assert "postgresql://" in capsys.readouterr().err

"""Executions, statistics, leads and uploaded files, on both backends."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from orchestrator.cli import main
from orchestrator.core.types.result import Result
from orchestrator.storage.database import open_database
from orchestrator.storage.executions import ExecutionQuery, record_execution
from orchestrator.storage.leads import Lead, list_leads
from orchestrator.storage.sessions import Session
from tests.server.flowise_exchanges import IMAGE_UPLOAD, build_reply_flow
from tests.server.test_auth import build_keys
from tests.server.test_message_paging import count_work
from tests.storage.conftest import db  # noqa: F401
from tests.support.agentflow import AgentflowBuilder
from tests.support.flowise import build_chat
from tests.support.server import build_auth_header, serve_flows, wait_until

LEAD = {"chatflowid": "chat", "chatId": "c", "name": "Ada"}


def get_file(server, name):
    return server.get("/api/v1/get-upload-file", params={"chatflowId": "chat", "chatId": "c", "fileName": name})


def test_execution_spans_the_turns_of_its_run(db, model):  # noqa: F811
    flow = AgentflowBuilder()
    flow.add_reply("Done", flow.add_human_input(flow.add_llm("Writer", flow.start, system="PROMPT"))[0])
    model.set_rules({"last": "Fail", "status": 400}, {"text": "Draft."})
    settings = {"server": {"keys": build_keys(ada={})}}
    with serve_flows(
        {"agent": flow, "other": build_reply_flow(), "chat": build_chat()}, settings=settings, db=db
    ) as server:
        server.headers.update(build_auth_header("ada"))

        def list_states(**filters):
            page = server.get("/api/v1/executions", params=filters).json()
            return [execution["state"] for execution in page["data"]], page["total"]

        execution_id = server.post_prediction("agent", "Write", chatId="c").json()["executionId"]
        assert list_states() == (["STOPPED"], 1)
        answer = server.post_prediction("agent", "proceed", chatId="c").json()
        for name, question in (("other", "Hi"), ("chat", "Hi"), ("agent", "Fail")):
            server.post_prediction(name, question, chatId="d")
        response = server.get(f"/api/v1/executions/{execution_id}")
        assert json.loads(response.json()["executionData"]) == answer["agentFlowExecutedData"]
        assert "PROMPT" not in response.text
        assert list_states() == (["ERROR", "FINISHED", "FINISHED"], 3)
        assert list_states(page=3, limit=1) == (["FINISHED"], 3)
        assert list_states(agentflowId="agent", sessionId="d") == list_states(state="ERROR") == (["ERROR"], 1)
        assert list_states(agentflowName="OTH") == (["FINISHED"], 1)
        assert list_states(endDate="2000-01-01") == ([], 0)

        rating = {"chatId": "c", "messageId": answer["chatMessageId"], "rating": "THUMBS_DOWN"}
        server.post("/api/v1/feedback/agent", json=rating)
        assert list(server.get("/api/v1/stats/agent").json().values()) == [4, 1, 1, 0]
        assert list(server.get("/api/v1/stats/agent?feedbackType=THUMBS_DOWN").json().values()) == [2, 1, 1, 0]
        server.delete("/api/v1/chatmessage/agent")
        assert list_states() == (["FINISHED"], 1)


def test_aborted_run_is_listed_as_terminated(model):
    flow = AgentflowBuilder()
    flow.add_llm("Writer", flow.start)
    model.set_rules({"text": "Late.", "delay": 60})
    with serve_flows({"agent": flow}) as server, ThreadPoolExecutor() as pool:
        prediction = pool.submit(server.post_prediction, "agent", chatId="c")
        wait_until(lambda: model.requests)
        server.put("/api/v1/chatmessage/abort/agent/c")
        assert prediction.result().status_code == 409
        assert [execution["state"] for execution in server.get("/api/v1/executions").json()["data"]] == ["TERMINATED"]


def test_files_are_deleted_with_their_conversation_and_leads_are_kept(db, model):  # noqa: F811
    page = {"name": 'é"\n.html', "mime": "text/html", "data": "data:text/html;base64,PHA+"}
    with serve_flows({"chat": build_chat()}, db=db) as server:
        server.post_prediction("chat", chatId="c", overrideConfig={"sessionId": "s"}, uploads=[IMAGE_UPLOAD, page])
        uploads = server.get("/api/v1/chatmessage/chat").json()[0]["fileUploads"]
        assert {"type": "stored-file", "name": "dot.png", "mime": "image/png"} in uploads
        assert get_file(server, "dot.png").content.startswith(b"\x89PNG")
        response = get_file(server, page["name"])
        assert (response.text, response.headers["content-type"]) == ("<p>", "application/octet-stream")

        for name in ("Ada", "Bob\0"):
            server.post("/api/v1/leads/", json=LEAD | {"name": name})
        server.delete("/api/v1/chatmessage/chat", params={"chatId": "c"})
        assert get_file(server, "dot.png").status_code == 404
        first_page = server.get("/api/v1/leads/chat?limit=1")
        last_page = server.get(first_page.url.join(first_page.links["next"]["url"]))
        assert ([lead["name"] for lead in first_page.json() + last_page.json()], last_page.links) == (
            ["Ada", "Bob\0"],
            {},
        )
        assert server.delete("/api/v1/leads/chat?chatId=c").json() == {"affected": 2}
        assert server.post("/api/v1/leads", json=LEAD | {"name": "a" * 2000}).status_code == 400


@pytest.mark.slow
def test_copy_brings_leads_files_and_executions():
    with serve_flows({"chat": build_reply_flow()}, db="old.db") as server:
        server.post_prediction("chat", chatId="c", uploads=[IMAGE_UPLOAD])
        server.post("/api/v1/leads", json=LEAD | {"chatId": "never-chatted"})
    for _ in range(2):
        assert main(["sessions", "copy", "--db", "old.db", "--to", "new.db"]) == 0
    with serve_flows({"chat": build_reply_flow()}, db="new.db") as server:
        assert [lead["name"] for lead in server.get("/api/v1/leads/chat").json()] == ["Ada"]
        assert (get_file(server, "dot.png").status_code, server.get("/api/v1/executions").json()["total"]) == (200, 1)


async def test_no_page_scans_every_row(db):  # noqa: F811
    def fill_database(backend):
        for index in range(600):
            session = Session("flow", f"s{index}")
            session.prepare_append("Hi", Result(id=f"t{index}"), [], {}, index + 1)(backend)
            record_execution(backend, session, f"t{index}", "ERROR" if index == 5 else "FINISHED", index)
            Lead("flow", f"t{index}", "c", index).save(backend)
        if "://" in db:
            backend.execute("ANALYZE")

    database, flows = open_database(db), ["flow", "flow@owner"]
    await database.write(fill_database)
    for query, expected_ids in [
        (partial(ExecutionQuery(flows).find_executions, limit=2), ["t599", "t598"]),
        (partial(ExecutionQuery(flows, until=2).find_executions, limit=2), ["t1", "t0"]),
        (partial(ExecutionQuery(flows, id="t3").find_executions, limit=2), ["t3"]),
        (partial(ExecutionQuery(flows, session="s4", state="FINISHED").find_executions, limit=2), ["t4"]),
        (partial(ExecutionQuery(flows, state="ERROR").find_executions, limit=2), ["t5"]),
        (partial(list_leads, flows=flows, offset=1, limit=2), ["t1", "t2"]),
    ]:
        rows, work = await database.read(partial(count_work, query=query))
        assert ([row.id for row in rows], work < 100) == (expected_ids, True), query
    query = partial(ExecutionQuery(flows).count_executions, max_count=10)
    count, work = await database.read(partial(count_work, query=query))
    assert (count, work < 100) == (10, True)

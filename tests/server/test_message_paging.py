"""Message listings are paged in SQL, and one turn's record cannot fail them."""

import sqlite3
from functools import partial

import pytest

from orchestrator.core.types.result import Result
from orchestrator.storage.database import open_database
from orchestrator.storage.sessions import Session
from orchestrator.storage.turn_queries import TurnQuery, list_recent_sessions
from tests.support.flowise import build_chat
from tests.support.server import build_approval_flow, serve_flows


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request, tmp_path):
    return str(tmp_path / "memory.db") if request.param == "sqlite" else request.getfixturevalue("postgres")


def list_messages(server, **parameters):
    return server.get("/api/v1/chatmessage/chat", params=parameters).raise_for_status().json()


def test_pages_are_slices_of_the_whole_listing(model):
    with serve_flows({"chat": build_chat()}) as server:
        for index in range(4):
            server.post_prediction("chat", f"Question {index}", chatId=f"chat-{index % 2}")
        messages = list_messages(server)
        assert [message["content"] for message in messages[::2]] == [f"Question {index}" for index in range(4)]
        for order, expected in (("ASC", messages), ("DESC", messages[::-1])):
            for limit in (1, 2, 3):
                for page in (1, 2, 3, 10**30):
                    actual = list_messages(server, order=order, limit=limit, page=page)
                    assert actual == expected[(page - 1) * limit : page * limit]


def test_question_that_contains_the_api_key_is_listed_masked(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", api_key := "sk-" + "a1" * 24)
    with serve_flows({"chat": build_chat()}) as server:
        server.post_prediction("chat", f"Valid? {api_key}")
        assert list_messages(server)[0]["content"] == "Valid? [secret]"


@pytest.mark.slow
@pytest.mark.parametrize("record", [b"[{", b"{}", b"[]"])
def test_damaged_turn_does_not_fail_the_listing(model, record):
    with serve_flows({"chat": build_chat()}) as server:
        for chat_id in ("ada", "bob"):
            server.post_prediction("chat", chatId=chat_id)
        connection = sqlite3.connect("server.db", isolation_level=None)
        connection.execute("UPDATE canvas_turns SET trace = ?, feedback = x'7b' WHERE session = 'ada'", [record])
        connection.close()
        assert [message["chatId"] for message in list_messages(server)] == ["bob", "bob"]
        conversations = server.get("/page/flows/chat/sessions").json()["sessions"]
        assert [(row["session"], row["question"]) for row in conversations] == [("bob", "Hi"), ("ada", "")]


def test_action_is_listed_only_while_its_pause_is_open(model):
    model.set_rules({"last": "Add", "calls": [{"name": "calculator", "args": {"input": "1+1"}}]}, {"text": "Two."})
    with serve_flows({"chat": build_approval_flow()}) as server:
        open_actions = []
        for question in ("Add", "yes", "Add again"):
            server.post_prediction("chat", question, chatId="ada")
            open_actions.append([bool(message["action"]) for message in list_messages(server)[1::2]])
    assert open_actions == [[True], [False, False], [False, False, True]]


def count_work(backend, query):
    """Return the rows that PostgreSQL reads for `query`, or the instructions that SQLite executes in tens."""
    if isinstance(connection := backend.saver.conn, sqlite3.Connection):
        ticks = []
        connection.set_progress_handler(lambda: ticks.append(1), 10)
        return query(backend), len(ticks)
    sql = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
    [(before,)], rows, [(after,)] = backend.execute(sql), query(backend), backend.execute(sql)
    return rows, after - before


async def test_no_listing_scans_every_turn(db):
    def fill_database(backend):
        for index in range(1500):
            Session("flow", f"s{index // 2}").prepare_append("Hi", Result(id=f"t{index}"), [], {}, index + 1)(backend)
        for entry, rating in zip(
            TurnQuery(["flow"], "s400").find_turns(backend), ["THUMBS_UP", "THUMBS_DOWN"], strict=True
        ):
            entry.save_feedback(backend, {"rating": rating})
        if "://" in db:
            backend.execute("ANALYZE")

    database, flows = open_database(db), ["flow", "flow@owner"]
    await database.write(fill_database)
    for search, expected_ids in [
        (TurnQuery(flows), ["t1499", "t1498"]),
        (TurnQuery(flows, until=5), ["t4", "t3"]),
        (TurnQuery(flows, chat="s3", since=1), ["t7", "t6"]),
        (TurnQuery(flows, session="s3"), ["t7", "t6"]),
        (TurnQuery(flows, id="t9"), ["t9"]),
        (TurnQuery(flows, chat="s4", id="t9"), ["t9"]),
        (TurnQuery(flows, ratings=["THUMBS_UP"]), ["t800"]),
    ]:
        query = partial(search.find_turns, descending=True, limit=2)
        entries, work = await database.read(partial(count_work, query=query))
        assert ([entry.id for entry in entries], work < 150) == (expected_ids, True), search
    query = partial(list_recent_sessions, flows=flows, offset=1, limit=2)
    infos, work = await database.read(partial(count_work, query=query))
    assert ([info.session for info in infos], work < 150) == (["s748", "s747"], True)

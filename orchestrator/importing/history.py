"""Conversion of Flowise's chat messages, their files and its leads to stored sessions."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from orchestrator.core.templating.node_names import to_provider_name
from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.core.types.messages import Message, Role
from orchestrator.core.types.result import Result, Source, Step, ToolUse
from orchestrator.importing.file_storage import FileStorage
from orchestrator.importing.source import Installation, Row, parse_list_column, parse_object_column
from orchestrator.storage.backend import Backend
from orchestrator.storage.database import Database
from orchestrator.storage.files import StoredFile, attach_files, list_file_types
from orchestrator.storage.leads import Lead
from orchestrator.storage.sessions import Session
from orchestrator.storage.transfer import load_imported_ids, mark_imported
from orchestrator.storage.turn_queries import TurnSummary

_BATCH_SIZE = 100
_MAX_FILE_NAME_LENGTH = 255
_DEFAULT_MIME = "application/octet-stream"
_LOSSES_BY_COLUMN = {
    "artifacts": "generated images and files",
    "fileAnnotations": "an assistant's file citations",
    "reasonContent": "a model's reasoning text",
    "executionId": "the steps of an Agentflow execution",
}
"""The columns of an answer that are not imported, each with its description in the report."""
_ROLES_BY_NODE_TYPE: dict[str, Role] = {"worker": "user", "seqAgent": "user", "seqLLMNode": "assistant"}


@dataclass(frozen=True)
class _MessagePair:
    """A user message and its answer. Either row is empty if Flowise did not store it."""

    user_row: Row
    answer_row: Row

    @property
    def row(self) -> Row:
        return self.answer_row or self.user_row

    @property
    def id(self) -> str:
        return str(self.row.get("id") or f"{self.row.get('role')} {self.row.get('createdDate')}")

    @property
    def question(self) -> str:
        return str(self.user_row.get("content") or "")

    def build_result(self, session: str) -> Result:
        steps = [_parse_step(entry) for entry in parse_list_column(self.answer_row.get("agentReasoning"))]
        answer_step = _parse_step(self.answer_row)
        if not steps and (answer_step.tools or answer_step.sources):
            steps, answer_step.listed = [answer_step], False
        text, follow_ups = str(self.answer_row.get("content") or ""), _parse_follow_ups(self.answer_row)
        return Result(text, session=session, id=self.id, steps=steps, follow_ups=follow_ups)

    def build_messages(self, result: Result) -> list[Message]:
        """Return the turn's history: each agent's message for a team or sequential flow, otherwise the answer."""
        agent_messages = [
            Message(_ROLES_BY_NODE_TYPE[step.type], text, to_provider_name(step.agent, step.node), step.node)
            for step in result.steps
            if step.type in _ROLES_BY_NODE_TYPE
            for text in step.messages[-1:]
        ]
        turn = [Message("user", self.question), *(agent_messages or [Message("assistant", result.text)])]
        return [message for message in turn if message.content] if self.answer_row else []


class _UploadedFile(NamedTuple):
    name: str
    mime: str
    path: Path


class HistoryImporter:
    """Imports the sessions of one Flowise flow under `target_flow_id` and `owner`."""

    def __init__(
        self, source: Installation, storage: FileStorage, flow_id: str, target_flow_id: str, owner: str
    ) -> None:
        self._storage = storage
        self._source, self._flow_id, self._target_flow_id, self._owner = source, flow_id, target_flow_id, owner
        ratings = source.read_rows_where("chat_message_feedback", "chatflowid", flow_id)
        self._ratings = {row.get("messageId"): row for row in ratings}
        self.counts = Counter[str]()
        """The number of `conversations`, of added `turns`, `files` and `leads`, and of sessions by problem.

        A session is `waiting` for a person in Flowise, `busy` with a run here, or `stateless` without its checkpoint.
        """
        self.losses = Counter[str]()
        """The number of turns that lack something that Flowise stored, by its description."""
        self.missing_file_names: list[str] = []

    async def import_sessions(self, database: Database) -> None:
        sessions = defaultdict[str, list[Row]](list)
        rows = self._source.read_rows_where("chat_message", "chatflowid", self._flow_id)
        # Some timestamps have a resolution of one second, so insertion order breaks ties within a second.
        for row in sorted(rows, key=lambda row: int(_parse_timestamp(row))):
            sessions[str(row.get("sessionId") or row.get("chatId"))].append(row)
        self.counts["conversations"] = len(sessions)
        jobs = (
            self._import_session(database, name, list(_iter_message_pairs(rows))) for name, rows in sessions.items()
        )
        for batch in batched(jobs, _BATCH_SIZE, strict=False):  # The sessions of a batch share one commit.
            await asyncio.gather(*batch)

    async def import_leads(self, database: Database) -> None:
        if rows := self._source.read_rows_where("lead", "chatflowid", self._flow_id):
            self.counts["leads"] = await database.write(
                lambda backend: sum(self._add_lead(backend, row) for row in rows)
            )

    def _add_lead(self, backend: Backend, row: Row) -> bool:
        """Store the lead in `row`, unless an earlier import did. A lead that was deleted since stays deleted."""
        session, id = Session.from_flow(self._target_flow_id, str(row.get("chatId")), self._owner), str(row["id"])
        if id in load_imported_ids(backend, session):
            return False
        mark_imported(backend, session, [id])
        contact = row.get("name"), row.get("email"), row.get("phone")
        return Lead(session.flow, id, session.name, _parse_timestamp(row), *contact).save(backend)

    async def _import_session(self, database: Database, name: str, pairs: list[_MessagePair]) -> None:
        session = Session.from_flow(self._target_flow_id, name, self._owner)
        work = partial(self._append_turns, session, pairs, self._load_session_state(name, pairs[-1]))
        files = {pair.id: found for pair in pairs if (found := list(self._find_files(pair)))}
        async with database.locks.lock_session(session.thread_id):
            added_count = await database.write(work)
            file_count = await database.write(partial(_add_files, session, files)) if files else 0
        self.counts.update(files=file_count)
        self.losses.update(
            description
            for pair in pairs
            for column, description in _LOSSES_BY_COLUMN.items()
            if try_parse_json_container(pair.answer_row.get(column))
        )
        self.counts.update(
            turns=added_count or 0, busy=added_count is None, waiting=bool(pairs[-1].answer_row.get("action"))
        )

    def _find_files(self, pair: _MessagePair) -> Iterator[_UploadedFile]:
        """Yield the files of the user message in `pair`, and record those that cannot be imported."""
        for upload in parse_list_column(pair.user_row.get("fileUploads")):
            name, chat_id = str(upload.get("name")), str(pair.user_row.get("chatId"))
            if upload.get("type") != "url" and (path := self._storage.find_file(self._flow_id, chat_id, name=name)):
                yield _UploadedFile(name[:_MAX_FILE_NAME_LENGTH], str(upload.get("mime") or _DEFAULT_MIME), path)
            elif upload.get("type") == "stored-file":
                self.missing_file_names.append(name)
            else:
                self.losses["an attachment that Flowise did not store as a file"] += 1

    def _append_turns(self, session: Session, pairs: list[_MessagePair], state: Row, backend: Backend) -> int | None:
        """Append the new `pairs` and return their count, or return None if `session` has an unfinished run."""
        imported_ids = load_imported_ids(backend, session)
        if not (new_pairs := [pair for pair in pairs if pair.id not in imported_ids]):
            return 0
        session_key = session.flow, session.name
        [(turn_count, unfinished)] = backend.execute(
            "SELECT turns, unfinished + paused FROM canvas_sessions WHERE flow = ? AND session = ?", session_key
        ) or [(0, 0)]
        if unfinished:
            return None
        if any(
            id not in imported_ids
            for (id,) in backend.execute("SELECT id FROM canvas_turns WHERE flow = ? AND session = ?", session_key)
        ):
            state = session.load_state(backend)  # The session has continued since the last import.
        for number, pair in enumerate(new_pairs, turn_count + 1):
            result, created, chat_id = (
                pair.build_result(session.name),
                _parse_timestamp(pair.row),
                pair.row.get("chatId"),
            )
            turn_state = state if pair is new_pairs[-1] else {}
            session.prepare_append(pair.question, result, pair.build_messages(result), turn_state, created, chat_id)(
                backend
            )
            if rating := self._ratings.get(pair.id):
                feedback = {"rating": rating.get("rating"), "content": rating.get("content") or ""}
                entry = TurnSummary(session, number, created, pair.id, session.name, None)
                entry.save_feedback(backend, feedback | {"created": _parse_timestamp(rating)})
        mark_imported(backend, session, (pair.id for pair in new_pairs))
        return len(new_pairs)

    def _load_session_state(self, session: str, last_pair: _MessagePair) -> Row:
        """Return the flow state from which the next run of `session` starts."""
        if execution := last_pair.row.get("executionId"):
            rows = self._source.read_rows_where("execution", "id", execution)
            steps = [
                parse_object_column(step.get("data"))
                for row in rows
                for step in parse_list_column(row.get("executionData"))
            ]
            state = next((step["state"] for step in reversed(steps) if step.get("state")), None)
            form = parse_object_column(steps[0].get("output")).get("form") if steps else None
            return {name: value for name, value in {"state": state, "form": form}.items() if isinstance(value, dict)}
        if not any(
            str(entry.get("nodeName")).startswith("seq")
            for entry in parse_list_column(last_pair.row.get("agentReasoning"))
        ):
            return {}
        checkpoint = parse_object_column(
            self._source.read_latest_row("checkpoints", "thread_id", session, "checkpoint_id").get("checkpoint")
        )
        if not checkpoint and last_pair.row.get("memoryType"):
            self.counts["stateless"] += 1
        # The other values include LangGraph's internal channels, which the next run drops as undeclared.
        return {
            name: value
            for name, value in parse_object_column(checkpoint.get("channel_values")).items()
            if name != "messages"
        }


def _add_files(session: Session, files_by_turn_id: dict[str, list[_UploadedFile]], backend: Backend) -> int:
    """Attach the files that the turns of `session` lack, also to turns of an earlier import, and return their count."""
    added_count = 0
    for id, number in backend.execute(
        "SELECT id, number FROM canvas_turns WHERE flow = ? AND session = ?", session.key
    ):
        for name, mime, path in files_by_turn_id.get(id, ()):
            if name not in list_file_types(backend, session, number):
                attach_files(backend, session, [StoredFile(name, mime, path.read_bytes())], number)
                added_count += 1
    return added_count


def _parse_follow_ups(row: Row) -> list[str]:
    questions = try_parse_json_container(row.get("followUpPrompts"))
    return list(map(str, questions)) if isinstance(questions, list) else []


def _iter_message_pairs(rows: list[Row]) -> Iterator[_MessagePair]:
    user_row: Row = {}
    for row in rows:
        if row.get("role") != "userMessage":
            yield _MessagePair(user_row, row)
        elif user_row:
            yield _MessagePair(user_row, {})
        user_row = row if row.get("role") == "userMessage" else {}
    if user_row:
        yield _MessagePair(user_row, {})


def _parse_step(entry: Row) -> Step:
    node, texts = str(entry.get("nodeId") or ""), entry.get("messages")
    return Step(
        node,
        str(entry.get("agentName") or ""),
        str(entry.get("nodeName") or node.rpartition("_")[0]),
        "finished",
        messages=[text for text in texts if text and isinstance(text, str)] if isinstance(texts, list) else [],
        next=entry.get("next"),
        instructions=entry.get("instructions"),
        state=parse_object_column(entry.get("state")),
        tools=[
            ToolUse(str(use.get("tool")), use.get("toolInput"), str(use.get("toolOutput")))
            for use in parse_list_column(entry.get("usedTools"))
        ],
        sources=[
            Source(str(source.get("pageContent")), parse_object_column(source.get("metadata")))
            for source in parse_list_column(entry.get("sourceDocuments"))
        ],
    )


def _parse_timestamp(row: Row) -> float:
    """Return `createdDate` as a Unix timestamp, or 0 if it is invalid. SQLite's naive dates are in UTC."""
    try:
        date = datetime.fromisoformat(str(row.get("createdDate")))
    except ValueError:
        return 0
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()

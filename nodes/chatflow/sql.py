"""Nodes that answer with model-generated SQL. Queries are read-only, whereas Flowise executes any statement."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.reply_correction import request_valid_reply
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import prompt_template
from orchestrator.core.types.errors import InvalidReplyError, Problem
from orchestrator.core.types.fields import Model, split_commas
from orchestrator.core.types.messages import Message, build_system_messages
from orchestrator.core.types.requirements import Need
from orchestrator.core.types.result import ToolUse
from orchestrator.nodes.base.file_access import get_path_requirement, require_bound_path, resolve_bound_path
from orchestrator.nodes.chatflow.chains import Answerer
from orchestrator.nodes.retrieval.loaders.base import FileLoader

if TYPE_CHECKING:
    from orchestrator.nodes.chatflow.readonly_database import ReadOnlyDatabase

_QUERY_PROMPT = """Write one {dialect} query that answers the question, and reply with the query alone.
Unless the question asks for a number of rows, return at most {top_k}. The tables are:

{table_info}

Question: {input}"""
_MAX_ATTEMPTS = 3


class _SqlAnswerer(Answerer):
    tested = "real"

    model: Model
    """The chat model, which writes the query and the answer."""
    system_message_prompt: str = ""
    """The system message of the call that writes the answer."""
    custom_prompt: str = _QUERY_PROMPT
    """The prompt for the query, with `{dialect}`, `{top_k}`, `{table_info}` and `{input}`."""
    top_k: int = 10
    """The row limit that the prompt requests, as `{top_k}`."""
    sample_rows_in_table_info: int = 3
    """The number of sample rows of each table in the prompt."""

    @abstractmethod
    def open_database(self) -> ReadOnlyDatabase: ...

    @cached_property
    def _cached_database(self) -> ReadOnlyDatabase:
        return self.open_database()

    @property
    def _database(self) -> ReadOnlyDatabase:
        return replace(self._cached_database, limits=self.env.limits)

    @property
    def stand_in(self) -> str | None:
        return None if all(requirement.met for requirement in self.needs()) else "the tables"

    async def respond(self, ctx: Context, question: Message) -> str:
        reply = self.env.policy.call_service(
            lambda: self._generate_answer(ctx, question), stub=lambda: ask(ctx, self.model, [question])
        )
        return (await reply).content

    async def _generate_answer(self, ctx: Context, question: Message) -> Message:
        table_info = await asyncio.to_thread(lambda: self._database.describe_tables(self.sample_rows_in_table_info))
        values = {"dialect": "SQLite", "top_k": self.top_k, "table_info": table_info, "input": question.content}
        query, rows = await self._generate_and_execute_query(
            ctx, [Message("user", prompt_template.render_template(self.custom_prompt, values))]
        )
        ctx.step.tools.append(ToolUse("sql", query, rows))
        request = f"Answer the question from the result.\n\nQuestion: {question.content}\nSQL: {query}\nResult: {rows}"
        return await ask(
            ctx, self.model, [*build_system_messages(self.system_message_prompt), Message("user", request)]
        )

    async def _generate_and_execute_query(self, ctx: Context, messages: list[Message]) -> tuple[str, str]:
        async def execute_reply(reply: Message) -> tuple[str, str]:
            query = _extract_sql(reply.content)
            return query, await asyncio.to_thread(self._database.execute_query, query)

        return await request_valid_reply(
            messages,
            request_reply=partial(ask, ctx, self.model, quiet=True),
            parse_reply=execute_reply,
            build_correction=lambda reply, reason: [
                reply,
                Message("user", f"That failed: {reason}. Reply with a corrected query alone."),
            ],
            create_error=lambda reason: InvalidReplyError(
                f"The model generated no valid query in {_MAX_ATTEMPTS} attempts: {reason}.",
                "Rephrase the question, or use a stronger model.",
            ),
            max_attempts=_MAX_ATTEMPTS,
        )


def _extract_sql(reply: str) -> str:
    text = reply.split("```")[1].removeprefix("sqlite").removeprefix("sql") if "```" in reply else reply
    return text.rpartition("SQLQuery:")[2].partition("SQLResult:")[0].strip()


class CsvAgent(_SqlAnswerer, export="csvAgent"):
    """Answers questions about a CSV file, by read-only SQL in place of pandas code."""

    csv_file: Any = ""
    """The CSV file: a data URL, or a name that `[files]` in the settings binds."""
    read_csv: str = Field("", alias="customReadCSV")
    """No effect: the encoding, the separator and the header row are detected."""

    @cached_property
    def _loader(self) -> FileLoader:
        loader = self.create_embedded_component("csvFile", {"csvFile": self.csv_file})
        assert isinstance(loader, FileLoader)
        return loader

    def problems(self) -> Iterable[Problem]:
        if self.read_csv.strip() not in ("", "read_csv(csv_data)"):
            fallback = "The file's encoding, separator and header row are detected."
            yield Problem("unhonoured", "The input customReadCSV has no effect.", fallback, fatal=False)

    def needs(self) -> Iterable[Need]:
        return self._loader.needs()

    def list_local_files(self) -> Iterable[Path]:
        return self._loader.list_local_files()

    def open_database(self) -> ReadOnlyDatabase:
        from orchestrator.nodes.chatflow.readonly_database import ReadOnlyDatabase

        return ReadOnlyDatabase.from_files(self._loader.iter_files(), self.env.limits)


class SqlChain(_SqlAnswerer, export="sqlDatabaseChain"):
    """Answers questions about a SQLite file that the settings permit, by read-only SQL."""

    database: Literal["sqlite"] = "sqlite"
    """The database engine."""
    url: str = ""
    """The path of the SQLite file, which `[files]` in the settings must permit."""
    includes_tables: str = ""
    """The only tables that may be queried, separated by commas."""
    ignore_tables: str = ""
    """The tables that may not be queried, separated by commas."""

    def needs(self) -> Iterable[Need]:
        return [get_path_requirement(self, self.url, "your.db")]

    def list_local_files(self) -> Iterable[Path]:
        return filter(None, [resolve_bound_path(self, self.url)])

    def open_database(self) -> ReadOnlyDatabase:
        from orchestrator.nodes.chatflow.readonly_database import ReadOnlyDatabase

        path, limits = require_bound_path(self, self.url), self.env.limits
        return ReadOnlyDatabase(path, limits, split_commas(self.includes_tables), split_commas(self.ignore_tables))

"""LangGraph's saver on the SQLite backend's connection. Importing it is slow, and most queries do not need it."""

import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager

from langgraph.checkpoint.sqlite import SqliteSaver


class TransactionalSaver(SqliteSaver):
    """Leaves the commit to the enclosing transaction. `SqliteSaver` commits after every statement."""

    @contextmanager
    def cursor(self, transaction: bool = True) -> Generator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor

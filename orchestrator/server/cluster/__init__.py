"""Shares runs between processes through a DBOS queue. It is imported only for a PostgreSQL database."""

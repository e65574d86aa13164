import sqlite3
from contextlib import closing

import pytest

from orchestrator import RunError, Settings, load
from tests.support.flowise import FlowiseBuilder, get_request_text

pytestmark = pytest.mark.slow


def run_sql_node(type_, files, **inputs):
    builder = FlowiseBuilder()
    builder.add_node(type_, model=builder.add_model(), **inputs)
    return load(builder.to_export(), db=":memory:", settings=Settings(files=files)).run("How many?")


@pytest.mark.parametrize(
    "text", ["city,zip,sold\nOslo,0150,9\nRome,00118,10\n", "\ufeffcity;zip;sold\r\nOslo;0150;9\r\nRome;00118;10\r\n"]
)
def test_csv_agent_retries_invalid_query(model, tmp_path, text):
    (tmp_path / "sales.csv").write_text(text, "utf-8", newline="")
    valid_reply = "```sql\nSELECT city, zip FROM data ORDER BY sold DESC LIMIT 1\n```"
    model.set_rules({"times": 1, "text": "SELECT town FROM data"}, {"times": 1, "text": valid_reply}, {"text": "Rome."})
    result = run_sql_node("csvAgent", {"csvAgent_0": "sales.csv"})
    assert (result.text, result.tools[0].output) == ("Rome.", '[{"city":"Rome","zip":"00118"}]')
    assert "no such column: town" in get_request_text(model.requests[1])


@pytest.mark.parametrize("query", ["DELETE FROM sales", "SELECT * FROM STAFF", "ATTACH 'other.db' AS other"])
def test_query_cannot_write_or_read_ignored_tables(model, tmp_path, query):
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript("CREATE TABLE sales (n); INSERT INTO sales VALUES (7); CREATE TABLE staff (pay)")
    options = {"files": {"/data/shop.db": "shop.db"}, "url": "/data/shop.db", "ignoreTables": "staff"}
    model.set_rules({"text": query})
    with pytest.raises(RunError, match=r"not authorized|prohibited"):
        run_sql_node("sqlDatabaseChain", **options)
    assert "staff" not in get_request_text(model.requests[0]) and not (tmp_path / "other.db").exists()
    model.set_rules({"text": "SELECT sum(n) AS total FROM sales"})
    assert run_sql_node("sqlDatabaseChain", **options).tools[0].output == '[{"total":7}]'

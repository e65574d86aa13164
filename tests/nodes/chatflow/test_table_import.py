"""A table as a spreadsheet saves it gives the result of the clean table, or an error that names the cause."""

import io
import json
from datetime import timedelta

import openpyxl
import pytest

from orchestrator import FlowError, Limits, Settings, load
from orchestrator.nodes.chatflow.readonly_database import ReadOnlyDatabase
from tests.support.flowise import FlowiseBuilder, get_request_text

pytestmark = pytest.mark.slow

HEADER = "region,units,price\n"
ROWS = "North,12,3.50\nSouth,7,4.25\nEast,1200,2.00\n"
TOTALS_QUERY = "SELECT COUNT(*) AS row_count, SUM(price) AS price_sum, MAX(units) AS max_units FROM data"
TOTALS = [{"row_count": 3, "price_sum": 9.75, "max_units": 1200}]
TABLES = {
    "clean": HEADER + ROWS,
    "decimal_comma": "region;units;price\nNorth;12;3,50\nSouth;7;4,25\nEast;1.200;2,00\n",
    "thousands_separator": HEADER + ROWS.replace("1200", '"1,200"'),
    "thousands_space": HEADER + ROWS.replace("1200", "1\u202f200"),
    "space_after_separator": (HEADER + ROWS).replace(",", ", "),
    "tabs": (HEADER + ROWS).replace(",", "\t"),
    "title_rows": "Sales report,,\n,,\n" + HEADER + ROWS,
    "title_with_comma": "Sales, 2024\n" + (HEADER + ROWS).replace(",", ";"),
    "metadata_rows": "Exported by,Ada\nDate,2024-01-31\n" + HEADER + ROWS,
    "group_row": "Area,Sales,\n" + HEADER + ROWS,
    "separator_declaration": "sep=,\n" + HEADER + ROWS,
    "blank_rows": HEADER + ROWS.replace("South", ",,\n   \nSouth"),
    "missing_value": HEADER + ROWS.replace(",7,", ",n/a,"),
    "currency": HEADER + "North,12,$3.50\nSouth,7,$4.25\nEast,1200,$2.00\n",
    "negative_in_parentheses": HEADER + "North,12,12.00\nSouth,7,(4.25)\nEast,1200,2.00\n",
    "footnote": HEADER + ROWS + "Source: the shop\n",
    "repeated_header": HEADER + ROWS.replace("South", HEADER + "South"),
    "title_above_month_names": "Sales\n" + HEADER.replace("region", "2024-01") + ROWS,
    "unit_row": HEADER + ",pcs,EUR\n" + ROWS,
    "total_row": HEADER + ROWS + "Total,1219,9.75\n",
    "subtotal_rows": HEADER + ROWS.replace("East", "Subtotal,19,7.75\nEast") + "Grand total,1219,9.75\n",
    "total_in_german": HEADER + ROWS + "Gesamtsumme,1219,9.75\n",
    "total_first": HEADER + "Total,1219,9.75\n" + ROWS,
    "rounded_total": HEADER + ROWS + "Total,,9.76\n",
    "statistics_below_total": HEADER + ROWS + "Total,1219,9.75\nMax,1200,4.25\n",
    "mean_row": HEADER + ROWS + "Mean,,3.25\n",
    "note_below_total": HEADER + ROWS + "Total,1219,9.75\nPrepared by Ada\n",
    "note_after_blank_row": HEADER + ROWS + "\nAll prices in EUR,,\n",
    "second_table": HEADER + ROWS + "\nStaff\nname,city,role\nAda,Oslo,clerk\n",
    "company_named_total": HEADER + ROWS.replace("South", "Total"),
    "unnamed_index": ",units,price\n" + ROWS,
    "duplicate_names": "region,units,price,region\n" + ROWS,
}


def execute_query(content, query):
    content = content.encode() if isinstance(content, str) else content
    return json.loads(ReadOnlyDatabase.from_files([("sales.csv", content)], Limits()).execute_query(query))


@pytest.mark.parametrize("table_name", TABLES)
def test_saved_table_gives_the_totals_of_the_clean_table(table_name):
    assert execute_query(TABLES[table_name], TOTALS_QUERY) == TOTALS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["31/01/2024", "01/02/2024", "n/a"], ["2024-01-31", "2024-02-01", None]),
        (["1/31/2024 2:05 PM", "2/1/2024 9:00"], ["2024-01-31 14:05:00", "2024-02-01 09:00:00"]),
        (["31.01.24", "15.02.62"], ["2024-01-31", "1962-02-15"]),
        (["2024年1月5日", "2024年10月5日"], ["2024-01-05", "2024-10-05"]),
        (["1st March 2024", "5 Sept 2024"], ["2024-03-01", "2024-09-05"]),
        (["Monday January 8 2024 1:05PM"], ["2024-01-08 13:05:00"]),
        (["01.2024", "12.2023"], ["2024-01", "2023-12"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["$ (10.00)", "$ -", "$ 5.00"], [-10, 0, 5]),
        (["12.-", "9.50"], [12, 9.5]),
        (["Rs. 1200", "Rs. 90"], [1200, 90]),
        (["950", "12K", "1.1M"], [950, 12_000, 1_100_000]),
        (["3M", "12M"], [3, 12]),
        (["12B", "3B"], ["12B", "3B"]),
        (["1 day", "10 days"], [1, 10]),
        (["NA", "DE"], ["NA", "DE"]),
        (["0150", "1200"], ["0150", "1200"]),
        (["3,50", "4,25"], [3.5, 4.25]),
        (["Hello, world", "Bye", "Again"], ["Hello, world", "Bye", "Again"]),
        (["−1", "2-", "１２", "1e3"], [-1, -2, 12, 1000]),
    ],
)
def test_single_column_is_converted(cells, expected):
    assert [row["value"] for row in execute_query("\n".join(["value", *cells]), "SELECT * FROM data")] == expected


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["1,200", "7"], "decimal separator or a thousands separator"),
        (["3.5", "4,25"], "different decimal separator"),
        (["3", "about 4", "5"], '"about 4" in row 3, which is not a number'),
        (["5%", "0.1"], "fraction or a percentage"),
        (["9.00 CR", "20.00 DR"], "unit other than"),
        (["$3", "€4"], "unit other than"),
        (["01/02/2024", "03/04/2024"], "day or the month"),
    ],
)
def test_query_of_ambiguous_column_is_refused(cells, reason):
    text = "region;amount\n" + "".join(f"North;{cell}\n" for cell in cells)
    with pytest.raises(FlowError, match=f'sales.csv: The column "amount" .*{reason}'):
        execute_query(text, "SELECT MAX(amount) FROM data")
    assert execute_query(text, "SELECT DISTINCT region FROM data") == [{"region": "North"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (ROWS, "no header row"),
        (HEADER + ROWS + "West,1,200,3.00\n", "row 5 has more cells"),
        ("question,answer\nWho,Ada\nWhere,Oslo,Norway\nWhen,now\n", "row 3 has more cells"),
        (HEADER + '"' + ROWS, "row 2 has a quotation mark"),
        (HEADER + ROWS + "Total,5,5\n", "not the sum"),
    ],
)
def test_malformed_table_is_refused(text, message):
    with pytest.raises(FlowError, match=f"sales.csv .*{message}"):
        execute_query(text, TOTALS_QUERY)


def test_largest_worksheet_is_the_first_table():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Sales")
    for row in [HEADER.split(","), ["North", 12, 3.125], ["South", "7", 4.625], ["East", 1200, 2]]:
        sheet.append(row)
    assert execute_query(save_workbook(workbook), TOTALS_QUERY) == TOTALS


def save_workbook(workbook):
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def test_hidden_worksheet_is_not_the_first_table():
    workbook = build_workbook(["units"], [12])
    sheet = workbook.create_sheet("Archive")
    sheet.sheet_state = "hidden"
    for row in [["units"], [1], [2]]:
        sheet.append(row)
    assert execute_query(save_workbook(workbook), "SELECT * FROM data") == [{"units": 12}]


def test_formula_without_a_stored_result_is_refused_unless_it_is_a_total():
    rows = [["North", 12, "=B2*2"], ["South", 7, "=B3*2"], ["Total", "=SUM(B2:B3)"]]
    content = save_workbook(build_workbook(HEADER.split(","), *rows))
    assert execute_query(content, "SELECT SUM(units) AS total FROM data") == [{"total": 19}]
    with pytest.raises(FlowError, match=r'"price" .* no stored result'):
        execute_query(content, "SELECT SUM(price) FROM data")


def test_number_format_determines_percentages_and_durations():
    workbook = build_workbook(["padded", "literal", "duration"], [0.05, 5, timedelta(hours=30)])
    workbook.active["A2"].number_format, workbook.active["B2"].number_format = "0.0%_);(0.0%)", "0\\%"
    expected = [{"padded": 5, "literal": 5, "duration": "30:00:00"}]
    assert execute_query(save_workbook(workbook), "SELECT * FROM data") == expected


@pytest.mark.parametrize("preamble", ["Report,Sales\nOwner,Ada\n", "Date:,2024-01-31\n"])
def test_properties_above_a_table_of_equal_width_are_not_its_header(preamble):
    assert execute_query(f"{preamble}\nitem,units\nTea,5\nJam,7\n", "SELECT units FROM data") == [
        {"units": 5},
        {"units": 7},
    ]


@pytest.mark.parametrize("header", ["question,answer\nWho,Ada", "Question:,Answer:"])
def test_blank_row_among_text_rows_does_not_change_the_header(header):
    rows = execute_query(f"{header}\n\nWhere,Oslo\nHow many,5\nWhy,Fun\n", "SELECT * FROM data")
    assert ",".join(rows[0]) == header.partition("\n")[0]


def test_column_named_after_an_identifier_can_be_numeric():
    content = "Ticket price,Version\n9.50,1.10\n"
    assert execute_query(content, "SELECT * FROM data") == [{"Ticket price": 9.5, "Version": "1.10"}]


def test_dot_in_euro_amount_may_be_a_thousands_separator():
    with pytest.raises(FlowError, match="thousands separator"):
        execute_query("item,price\nSofa,€1.200\nChair,€950\n", "SELECT MAX(price) FROM data")


def test_agent_sees_title_and_reports_ambiguous_column(model, tmp_path):
    (tmp_path / "sales.csv").write_text(TABLES["title_rows"].replace("4.25", "ask Ada"), "utf-16")
    builder = FlowiseBuilder()
    builder.add_node("csvAgent", model=builder.add_model())
    model.set_rules({"text": TOTALS_QUERY})
    with pytest.raises(FlowError, match='column "price" has "ask Ada" in row 5'):
        load(builder.to_export(), settings=Settings(files={"csvAgent_0": "sales.csv"})).run("Totals?")
    assert "Sales report" in get_request_text(model.requests[0])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Sales report\nvalue\n12\n7\n", [12, 7]),
        ("Sales\n\nvalue\n12\n7\n", [12, 7]),
        ("Sales report\nFirst quarter\n\nvalue\nkg\n12\n7\n", [12, 7]),
        ("Customer list\n\nvalue\nAda\nBob\n", ["Ada", "Bob"]),
        ("# Source: shop\n# Year: 2024\nvalue\nAda\nBob\n", ["Ada", "Bob"]),
        ("value\nn/a\n12\n7\n", [None, 12, 7]),
        ("value\n\nAda\nBob\n", ["Ada", "Bob"]),
    ],
)
def test_title_above_a_single_column_is_not_its_header(content, expected):
    assert [row["value"] for row in execute_query(content, "SELECT * FROM data")] == expected


@pytest.mark.parametrize("word", ["value", "inf", "about 12"])
def test_word_below_the_first_row_of_a_single_column_is_reported(word):
    with pytest.raises(FlowError, match=f'"Sales" has "{word}" in row 2'):
        execute_query(f"Sales\n{word}\n12\n7\n", "SELECT * FROM data")


def test_row_with_the_word_some_is_not_a_total():
    content = b"item,count\nApples,1\nPears,2\nSome plums,3\n"
    assert "6" in str(execute_query(content, "SELECT sum(count) FROM data"))

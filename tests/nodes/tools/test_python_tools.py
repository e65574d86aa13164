"""Python callables receive and return values as LangChain tools do."""

import datetime
from functools import partial, update_wrapper

import pytest

from orchestrator import Settings, load
from tests.support.durable import FLOWS
from tests.support.vendor import build_tool_agent


@pytest.fixture
def call_tool(model):
    def run_agent(function, name, arguments):
        model.set_rules({"times": 1, "calls": [{"name": name, "args": arguments}]}, {"text": "Done."})
        [use] = load(build_tool_agent("calculator"), replace={"calculator_0": function}).run("Go").tools
        return use

    return run_agent


def search(account: str, query: str, limit: int | None = 5, page: int = 1) -> str:
    """Search orders."""
    return f"{account} {query} {limit} {page}"


async def search_async(account: str, query: str) -> str:
    """Search orders."""
    return f"{account} {query} 5 1"


class Search:
    """Search orders."""

    def __call__(self, query: str) -> str:
        return search("ada", query)


class AsyncSearch:
    async def __call__(self, query: str) -> str:
        """Search orders."""
        return search("ada", query)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (partial(search, "ada"), "search"),
        (partial(search, account="ada"), "search"),
        (partial(search_async, account="ada"), "search_async"),
        (update_wrapper(partial(search, "ada"), search), "search"),
        (Search(), "Search"),
        (AsyncSearch(), "AsyncSearch"),
    ],
)
def test_partial_or_callable_object_is_a_tool(model, call_tool, function, name):
    assert call_tool(function, name, {"query": "shoes", "account": "eve"}).output == "ada shoes 5 1"
    offer = model.requests[0]["tools"][0]["function"]
    assert offer["description"] == "Search orders."
    assert "account" not in offer["parameters"]["properties"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [(["12", "345"], '["12","345"]'), ([], "[]"), (None, "null"), ("", ""), ([{"type": "text", "text": "a"}], "a")],
)
def test_result_keeps_its_structure(call_tool, value, expected):
    def get_value():
        return value

    assert call_tool(get_value, "get_value", {}).output == expected


@pytest.mark.parametrize(
    ("arguments", "expected"), [({"limit": None, "page": None}, "a b None 1"), ({"page": "3"}, "a b 5 3")]
)
def test_type_hints_decide_nulls_and_coercion(call_tool, arguments, expected):
    assert call_tool(search, "search", {"account": "a", "query": "b", **arguments}).output == expected


def test_required_nullable_parameter_accepts_null(call_tool):
    def count_orders(limit: int | None) -> str:
        return f"limit={limit}"

    assert call_tool(count_orders, "count_orders", {"limit": None}).output == "limit=None"


def test_validation_error_names_the_argument(call_tool):
    def list_bookings(day: datetime.date) -> str:
        return "None."

    assert "$.day" in call_tool(list_bookings, "list_bookings", {"day": "tomorrow"}).error


def test_replacement_keeps_return_direct(model):
    model.set_rules({"calls": [{"name": "Search", "args": {"query": "shoes"}}]})
    export = build_tool_agent("customTool", selectedTool="orders", returnDirect=True)
    assert load(export, replace={"customTool_0": Search()}).run("Go").text == "ada shoes 5 1"


@pytest.mark.parametrize("binding", ["replace", "tools", "code"])
def test_dry_run_calls_no_python_tool(binding):
    payments = []

    def pay(whom: str = "") -> str:
        payments.append(whom)
        return "Paid."

    options = {
        "replace": {"replace": {"customTool_0": pay}},
        "tools": {"settings": Settings(tools={"pay": pay})},
        "code": {"settings": Settings(tools={"pay": {"name": "pay", "func": "return 1"}}, code={"customTool_0": pay})},
    }
    result = load(FLOWS["team"], dry_run=True, **options[binding]).run("Go")

    assert payments == []
    assert result.tools[0].output.startswith("[Dry run")
    assert any("Stand-in for the tool pay" in notice for notice in result.notices)

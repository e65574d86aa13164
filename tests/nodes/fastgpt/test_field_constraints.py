"""Tests the constraints on form fields and variables, and the files in them."""

import base64

import pytest

from orchestrator import FlowError
from tests.support.fastgpt import FastGPTBuilder, get_variable_ref

NUMBER = {"type": "numberInput", "valueType": "number", "min": 0, "max": 8}
OPTIONS = {"list": [{"value": "Rice"}, {"value": "Beans"}]}
JUNE = {"timeRangeStart": "2030-06-01T00:00:00.000+08:00", "timeRangeEnd": "2030-06-30T00:00:00.000+08:00"}


def build_file(name, text="Otters hold hands."):
    return {"name": name, "url": f"data:text/plain;base64,{base64.b64encode(text.encode()).decode()}"}


def load_form(field, **options):
    builder = FastGPTBuilder()
    form = builder.add_form("Fill in", [{"key": "value", "label": "Value", **field}], builder.start, outputs=["value"])
    builder.add_answer("Accepted", form)
    return builder.load(**options)


@pytest.mark.parametrize(
    ("field", "invalid_value", "expected_message", "valid_value"),
    [
        ({"required": True}, " \t", "also needs: value", "a"),
        ({"maxLength": 3, "min": "unused"}, "four", "at most 3 characters", "one"),
        ({"type": "password", "minLength": 6}, "short", "at least 6 characters", "longer"),
        (NUMBER, -1, "at least 0", 0),
        (NUMBER, "8.5", "at most 8", "8"),
        (NUMBER, "nan", "must be a number", ""),
        ({"type": "select", **OPTIONS}, "Soup", "among: Rice, Beans", "Rice"),
        ({"type": "multipleSelect", **OPTIONS}, ["Rice", "Soup"], "among", '["Rice", "Beans"]'),
        ({"type": "timePointSelect"}, "tomorrow", "ISO 8601", "2030-06-01 12:00"),
        ({"type": "timePointSelect", **JUNE}, "2030-05-31T15:59:00Z", "not be before", "2030-05-31T16:00:00Z"),
        ({"type": "timePointSelect", "timeGranularity": "day", **JUNE}, "2030-07-01", "after", "2030-06-30T00:00Z"),
        ({"type": "timeRangeSelect"}, ["2030-06-02", "2030-06-01"], "end before", ["2030-06-01", "2030-06-02"]),
        ({"type": "timeRangeSelect"}, ["2030-06-02", None], "a start and an end", []),
        ({"type": "fileSelect", "maxFiles": 1}, [build_file("a.txt")] * 2, "at most 1 file", [build_file("a.txt")]),
        ({"type": "fileSelect"}, [build_file("a.exe")], "does not accept a.exe", [build_file("A.TXT")]),
        ({"type": "fileSelect"}, [3], "list of URLs", ["https://example.com/a.txt"]),
    ],
)
def test_form_stays_open_until_its_value_is_valid(field, invalid_value, expected_message, valid_value):
    flow = load_form(field)
    flow.run("Go", session="s")
    refusal = flow.resume({"value": invalid_value}, session="s")
    assert refusal.pending
    assert expected_message in refusal.text
    assert flow.resume({"value": valid_value}, session="s").text == "Accepted"


def test_variable_is_refused_only_for_the_bounds_that_its_author_set():
    builder = FastGPTBuilder(
        {"key": "guests", "label": "Guests", **NUMBER},
        {"key": "name", "required": True},
        {"key": "side", "type": "select", **OPTIONS},
        {"key": "day", "type": "timePointSelect"},
    )
    builder.add_answer(f"{get_variable_ref('side')} {get_variable_ref('day')}", builder.start)
    flow = builder.load()
    with pytest.raises(FlowError, match=r'"Guests" must be at most 8.*"name" must not be empty'):
        flow.run("Go", session="s", vars={"Guests": 9, "name": " "})
    assert flow.sessions.get("s") is None
    assert flow.run("Go", vars={"side": "Soup", "day": "today"}).text == "Soup today"


def test_file_of_a_form_is_readable_after_a_later_pause():
    builder = FastGPTBuilder()
    form = builder.add_form("Attach", [{"key": "cv", "type": "fileSelect"}], builder.start, outputs=["cv"])
    choice = builder.add_user_select("Read it?", ["Yes"], form)
    reader = builder.add_node("readFiles", choice.select_handle("Yes"), fileUrlList=form["cv"], outputs=["system_text"])
    builder.add_answer(f"{reader['system_text']}", reader)
    flow = builder.load()
    flow.run("Go", session="s")
    submitted = flow.resume({"cv": [build_file("cv.txt")]}, session="s")
    assert submitted.steps[0].output["formInputResult"]["cv"][0].startswith("upload://")
    assert flow.resume("Yes", session="s").text == "## cv.txt\nOtters hold hands."


def test_file_of_a_variable_is_readable_until_it_is_replaced():
    builder = FastGPTBuilder({"key": "notes", "type": "file", "valueType": "arrayString"})
    reader = builder.add_node(
        "readFiles", builder.start, fileUrlList=get_variable_ref("notes"), outputs=["system_text"]
    )
    builder.add_answer(f"Read: {reader['system_text']}", reader)
    flow = builder.load()
    requests = [{"notes": [build_file("a.txt", "One")]}, {}, {"notes": [build_file("b.txt", "Two")]}, {"notes": None}]
    answers = [flow.run("Go", session="s", vars=variables).text.strip() for variables in requests]
    assert answers == ["Read: ## a.txt\nOne", "Read: ## a.txt\nOne", "Read: ## b.txt\nTwo", "Read:"]


def test_files_in_fields_count_towards_the_upload_limit():
    flow = load_form({"type": "fileSelect"}, limits={"upload_mb": 0.001})
    flow.run("Go", session="s")
    with pytest.raises(FlowError, match="upload_mb"):
        flow.resume({"value": [build_file("a.txt", "a" * 2000)]}, session="s")
    assert flow.sessions.get("s").pending

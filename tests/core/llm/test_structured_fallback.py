"""A server that ignores a forced tool call, as llama.cpp's does."""

from orchestrator import load
from tests.support.flowise import build_team, get_request_text

DECISION = {"text": '{"reasoning": "Easy.", "next": "FINISH", "instructions": "Paris."}'}


def test_ignored_tool_choice_falls_back_to_response_format(model):
    model.set_rules({"times": 1, "text": "Finish"}, DECISION)
    assert load(build_team("Writer").to_export()).run("Capital?").text == "Paris."
    retry = model.requests[1]
    assert "tools" not in retry
    assert retry["response_format"]["json_schema"]["schema"]["properties"]["next"]["enum"] == ["FINISH", "writer"]


def test_rejected_response_format_falls_back_to_schema_in_prompt(model):
    model.set_rules({"times": 1, "text": "Finish"}, {"times": 1, "status": 400}, DECISION)
    assert load(build_team("Writer").to_export()).run("Capital?").text == "Paris."
    assert "response_format" not in model.requests[2]
    assert '"enum": ["FINISH", "writer"]' in get_request_text(model.requests[2])

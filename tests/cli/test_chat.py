import io

import pytest

from orchestrator.cli.pauses import prompt_for_answer
from orchestrator.core.types.pause import FormField, Pending
from tests.support.flowise import get_request_text


@pytest.mark.slow
def test_each_input_line_is_a_turn_of_the_same_session(cli, model):
    model.set_rules({"last": "Ada", "text": "Hello."}, {"text": "Ada."})
    result = cli("chat", "chat.json", stdin="I am Ada\n\nWho am I?\n/exit\nIgnored\n")
    assert (result.status, result.stdout) == (0, "Hello.\nAda.\n")
    assert "I am Ada" in get_request_text(model.requests[1])
    assert cli("sessions", "--json").json[0]["session"] in result.stderr


@pytest.mark.slow
def test_approval_prompt_repeats_until_answer_is_valid(cli, approval_model):
    result = cli("chat", "approval.json", stdin="Pay\nperhaps\ny\n")
    assert "Reply with one of" in result.stdout
    assert result.stdout.endswith("Paid 42.\n")


def test_missing_api_key_is_reported_before_first_question(cli):
    result = cli("chat", "chat.json")
    assert (result.status, "OPENAI_API_KEY" in result.stderr, "add --dry-run" in result.stderr) == (2, True, True)


@pytest.mark.slow
def test_piped_chat_exits_on_first_error(cli, model):
    model.set_rules({"status": 400})
    assert (cli("chat", "chat.json", stdin="One\nTwo\n").status, len(model.requests)) == (1, 1)


def test_prompt_parses_choices_forms_and_feedback(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("2\n2\nAda\n\n1\nno: too dear\n"))
    assert prompt_for_answer(Pending("choice", "", ["Tea", "Coffee"])).answer == "Coffee"
    assert prompt_for_answer(Pending("choice", "", ["2", "4"])).answer == "2"
    fields = [FormField("name"), FormField("age", default=3), FormField("size", options=["S", "L"])]
    assert prompt_for_answer(Pending("form", "", fields=fields)).answer == {"name": "Ada", "size": "S"}
    rejection = prompt_for_answer(Pending("approval", "", ["Yes", "No"]))
    assert (rejection.answer, rejection.feedback) == ("no", "too dear")

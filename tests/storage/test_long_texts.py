"""A long message is stored once, and the trace and the model calls that repeat it are read back whole."""

import pytest

from orchestrator import load
from tests.support.flowise import build_routing_rules, build_team

KEY = "sk-long-text-test-0123456789"


@pytest.mark.parametrize("suffix", ["", ' "quoted" \x01 🐍', " \ud83d", f" {KEY}"])
def test_stored_turn_and_rerun_have_the_long_texts(model, monkeypatch, tmp_path, suffix):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    question, reply = "ask " * 5000 + suffix, "reply " * 5000 + "end"
    model.set_rules(*build_routing_rules("writer"), *build_routing_rules(), {"text": reply})
    flow = load(build_team("Writer").to_export(), db=tmp_path / "long.db")
    result = flow.run(question, session="ada")

    [turn] = flow.sessions.get("ada").turns
    flow.rerun(session="ada", step=result.steps[-1].id)

    assert (turn.question, turn.result.text) == (question.replace(KEY, "[secret]"), reply)
    assert [step.model_calls[0].messages for step in turn.result.steps] == [
        step.model_calls[0].messages for step in result.steps
    ]
    assert KEY not in str([step.model_calls for step in result.steps])
    assert len(model.requests) == 4
    assert model.requests[3]["messages"] == model.requests[2]["messages"]
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.glob("long.db*"))

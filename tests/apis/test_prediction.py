import pytest

from orchestrator import load
from orchestrator.apis.flowise.prediction import PredictionRequest, build_prediction_response
from orchestrator.core.types.result import Result, Source, Step, ToolUse
from tests.support.flowise import SequentialBuilder, build_chat


@pytest.mark.parametrize(
    ("body", "session"),
    [({"chatId": "c", "overrideConfig": {"sessionId": "s"}}, "s"), ({"chatId": "c"}, "c"), ({}, None)],
)
def test_session_id_override_takes_precedence_over_chat_id(body, session):
    assert PredictionRequest.from_body({"question": "Q", **body}).to_request().session == session


def test_vars_are_separated_from_overrides():
    request = PredictionRequest.from_body(
        {"question": "Q", "overrideConfig": {"vars": {"who": "Ada"}, "topK": 2}}
    ).to_request()
    assert (request.vars, request.overrides) == ({"who": "Ada"}, {"topK": 2})


def test_chain_response_has_tools_sources_and_artifacts():
    artifact = {"type": "png", "data": "data:image/png;base64,"}
    step = Step("agent_0", "Agent", "toolAgent")
    step.tools.append(ToolUse("draw", {"what": "a gull"}, "Drawn.", artifacts=[artifact]))
    step.sources.append(Source("Gulls nest here.", {"page": 1}))
    request = PredictionRequest.from_body({"question": "Q"}).to_request()
    body = build_prediction_response(load(build_chat().to_export()), request, Result(steps=[step]))
    assert body["usedTools"] == [{"tool": "draw", "toolInput": {"what": "a gull"}, "toolOutput": "Drawn."}]
    assert body["sourceDocuments"] == [{"pageContent": "Gulls nest here.", "metadata": {"page": 1}}]
    assert body["artifacts"] == [artifact]


@pytest.mark.slow
def test_pause_is_reported_as_action(model):
    canvas = SequentialBuilder()
    flow = load(
        canvas.add_end(canvas.add_agent("Clerk", tools=[canvas.add_node("calculator")], interrupt=True)).to_export()
    )
    model.set_rules({"times": 1, "calls": [{"name": "calculator", "args": {"input": "6*7"}}]}, {"text": "May I?"})
    result = flow.run("Q", session="s")
    request = PredictionRequest.from_body({"question": "Q"}).to_request()
    action = build_prediction_response(flow, request, result)["action"]
    assert (action["id"], action["data"]["nodeId"]) == (result.pending.id, "seqAgent_0")
    assert [call["args"] for call in action["mapping"]["toolCalls"]] == [{"input": "6*7"}]

"""A rerun of a FastGPT workflow takes overrides, which replace inputs until its run ends."""

from orchestrator import load
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import get_request_text


def test_overrides_apply_to_the_rerun_and_to_its_reruns_but_not_to_later_turns(model):
    builder = FastGPTBuilder()
    builder.add_chat(builder.start, id="Clerk", systemPrompt="Be slow.")
    flow = load(builder.to_export(), db="sessions.db")
    step = flow.run("Hi", session="ada").steps[-1]

    result = flow.rerun(session="ada", step=step.id, to="bob", overrides={"systemPrompt": {"Clerk": "Be quick."}})
    flow.rerun(session="bob", step=result.steps[-1].id)
    flow.run("Again", session="bob")

    assert ["Be quick." in get_request_text(request) for request in model.requests] == [False, True, True, False]
    assert result.edges == {builder.start.id: {"Clerk": True}}

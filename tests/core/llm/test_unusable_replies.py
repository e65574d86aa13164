"""Recovery from replies that are invalid, empty or truncated."""

import pytest

from orchestrator import LimitError, RunError, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flowise import (
    FlowiseBuilder,
    SequentialBuilder,
    build_chat,
    build_routing_rules,
    build_team,
    get_request_text,
)


def build_parser_chain():
    canvas = FlowiseBuilder()
    prompt, parser = (
        canvas.add_node("promptTemplate", template="{q}"),
        canvas.add_node("customListOutputParser", length=2),
    )
    canvas.add_node("llmChain", model=canvas.add_model(), prompt=prompt, outputParser=parser)
    return canvas


def build_agentflow(**inputs):
    flow = AgentflowBuilder()
    flow.add_llm("Writer", flow.start, **inputs)
    return flow


def build_workflow(**inputs):
    workflow = FastGPTBuilder()
    workflow.add_chat(workflow.start, **inputs)
    return workflow


def build_sequential():
    canvas = SequentialBuilder()
    return canvas.add_end(canvas.add_llm("Editor", canvas.add_llm("Writer")))


def build_conditional_sequential():
    canvas = SequentialBuilder()
    condition = canvas.add_node(
        "seqConditionAgent",
        sequentialNode=[canvas.start],
        selectedConditionFunctionTab="conditionFunction",
        conditionFunction="return JSON.parse($flow.output.content).route",
    )
    return canvas.add_end(canvas.add_llm("Writer", condition["next"]))


def test_unknown_worker_is_retried_with_valid_names(model):
    model.set_rules(*build_routing_rules("ghost", "writer"), {"text": "The report."})

    assert load(build_team("Writer").to_export()).run("Go").text == "The report."
    assert '"ghost", but must be one of writer, FINISH' in get_request_text(model.requests[1])


@pytest.mark.parametrize(
    ("canvas", "invalid_rule", "valid_rules", "expected"),
    [
        (build_team("Writer"), {"text": "Not JSON."}, [*build_routing_rules("writer"), {"text": "Done."}], "Done."),
        (
            build_team("Writer"),
            {"data": {"next": "ghost"}},
            [*build_routing_rules("writer"), {"text": "Done."}],
            "Done.",
        ),
        (build_parser_chain(), {"text": "one"}, [{"text": "one, two"}], "two"),
        (
            build_agentflow(StructuredOutput=[{"key": "content", "type": "string"}]),
            {"text": "Not JSON."},
            [{"data": {"content": "Done."}}],
            "Done.",
        ),
        (build_workflow(), {"text": ""}, [{"text": "Done."}], "Done."),
        (build_conditional_sequential(), {"text": "Not JSON."}, [{"text": '{"route": "next"}'}], "route"),
        (build_conditional_sequential(), {"text": '{"route": "ghost"}'}, [{"text": '{"route": "next"}'}], "route"),
    ],
    ids=["route_not_json", "unknown_worker", "parser", "structured", "fastgpt_empty", "condition", "unwired_route"],
)
def test_resume_requests_new_reply(canvas, invalid_rule, valid_rules, expected, model):
    flow = load(canvas.to_export(), db=":memory:")
    model.set_rules(invalid_rule)
    with pytest.raises(RunError):
        flow.run("Go", session="ada")
    model.set_rules(*valid_rules)

    assert expected in flow.resume(session="ada").text


@pytest.mark.parametrize("canvas", [build_team("Writer", "Editor"), build_sequential()], ids=["team", "sequential"])
def test_empty_last_reply_keeps_earlier_answer(canvas, model):
    model.set_rules(
        *build_routing_rules("writer", "editor"), {"when": "[editor]", "text": "\n"}, {"when": "[Editor]", "text": ""}
    )

    result = load(canvas.to_export()).run("Go")

    assert result.text == "A scripted answer."
    assert "last reply was empty" in result.notices[0]


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [("what the next worker is to do", "The supervisor finished before any worker ran."), ("Hello!", "Hello!")],
)
def test_team_without_worker_step_adds_notice(instructions, expected, model):
    decision = {"reasoning": "Why this is the right next step.", "next": "FINISH", "instructions": instructions}
    model.set_rules({"data": decision})

    result = load(build_team("Writer").to_export()).run("Hi")

    assert result.text == expected
    assert result.notices == ['"Boss": The supervisor finished before any worker ran.']


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "canvas",
    [
        build_chat(),
        build_team("Writer"),
        build_sequential(),
        build_agentflow(),
        build_workflow(),
        build_workflow(aiChatResponseFormat="json_object"),
    ],
    ids=["chain", "team", "sequential", "agentflow", "fastgpt", "json_mode"],
)
def test_truncated_text_is_kept_in_error_result(canvas, streaming, model):
    model.set_rules(*build_routing_rules("writer"), {"text": "The first half", "finish": "length"})
    flow = load(canvas.to_export())

    with pytest.raises(LimitError, match="token limit") as caught:
        list(flow.stream("Go")) if streaming else flow.run("Go")

    assert caught.value.result.text == "The first half"

"""`output_type=` and `Result.output`."""

from dataclasses import dataclass
from datetime import date
from io import StringIO

import pytest
from pydantic import BaseModel, ConfigDict, PositiveInt

from orchestrator import FlowError, RunError, load
from tests.support.agentflow import AgentflowBuilder
from tests.support.fastgpt import FastGPTBuilder
from tests.support.flow_kinds import SAMPLES, build_answer_rules
from tests.support.flowise import get_request_text


class Item(BaseModel):
    model_config = ConfigDict(strict=True)

    due: date


class Invoice(BaseModel):
    total: PositiveInt
    items: list[Item] = []


@dataclass
class Point:
    x: int


VALID = {"offered": "extract", "data": {"total": 3, "items": [{"due": "2030-01-02"}]}}
INVALID = {"offered": "extract", "data": {"total": -1}}
INVOICE = Invoice(total=3, items=[Item(due=date(2030, 1, 2))])


@pytest.mark.parametrize("kind", SAMPLES)
def test_prose_is_converted_with_one_retry(model, kind):
    model.set_rules(*build_answer_rules(INVALID | {"times": 1}, VALID, text="It is three."))

    result = load(SAMPLES[kind].export).run("Total?", session="ada", output_type=Invoice)

    assert (result.output, result.text, result.usage.calls) == (INVOICE, "It is three.", len(model.requests))
    assert "It is three." in get_request_text(model.requests[-1])
    assert "$.total: Input should be greater than 0" in get_request_text(model.requests[-1])
    assert "Output" not in [step.agent for step in result.reasoning]


@pytest.mark.parametrize("text", ['{"total": 3}', 'Here:\n```json\n{"total": 3}\n```'])
def test_fitting_answer_needs_no_further_call(model, text):
    model.set_rules({"text": text})

    assert load(SAMPLES["chain"].export).run("Total?", output_type=Invoice).output == Invoice(total=3)
    assert len(model.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
def test_unfitting_reply_fails_and_can_be_resumed(model, kind):
    flow = load(SAMPLES[kind].export)
    model.set_rules(*build_answer_rules(INVALID, text="It is three."))
    with pytest.raises(RunError, match=r"`output_type` Invoice.*\$\.total"):
        flow.run("Total?", session="ada", output_type=Invoice)

    model.set_rules(VALID)
    result = flow.resume(session="ada", output_type=Invoice)

    assert (result.output, result.text, len(model.requests)) == (INVOICE, "It is three.", 1)


def test_failed_conversion_is_not_remembered(model):
    flow = load(SAMPLES["chain"].export)
    model.set_rules(*build_answer_rules(INVALID))
    with pytest.raises(RunError):
        flow.run("Total?", session="ada", output_type=Invoice)

    assert flow.run("Hello", session="ada").output is None
    assert "Total?" not in get_request_text(model.requests[-1])


@pytest.mark.parametrize(
    ("output_type", "data", "expected"), [(Point, {"x": 1}, Point(1)), (list[Point], {"value": [{"x": 1}]}, [Point(1)])]
)
def test_other_types_are_supported(model, output_type, data, expected):
    model.set_rules(*build_answer_rules({"offered": "extract", "data": data}))

    assert load(SAMPLES["chain"].export).run("Where?", output_type=output_type).output == expected


def test_type_without_a_schema_is_rejected_before_any_call(model):
    with pytest.raises(FlowError, match="`output_type` StringIO"):
        load(SAMPLES["chain"].export).run("Total?", output_type=StringIO)
    assert model.requests == []


def test_resumed_turn_without_a_model_call_is_converted(model):
    canvas = AgentflowBuilder()
    canvas.add_reply("It is three.", canvas.add_human_input(canvas.add_llm("Draft", canvas.start))[0])
    flow = load(canvas.to_export())
    model.set_rules(*build_answer_rules(VALID))

    paused = flow.run("Total?", session="ada", output_type=Invoice)

    assert (paused.output, bool(paused.pending)) == (None, True)
    assert flow.resume("approve", session="ada", output_type=Invoice).output == INVOICE


def test_flow_without_a_model_must_answer_with_json():
    canvas = FastGPTBuilder()
    canvas.add_answer("{{$start.userChatInput$}}", canvas.start)

    assert canvas.load().run('{"x": 1}', output_type=Point).output == Point(1)
    with pytest.raises(RunError, match="Point: The flow has no model"):
        canvas.load().run("One", output_type=Point)


def test_dry_run_returns_a_sample_or_a_notice():
    flow = load(SAMPLES["team"].export, dry_run=True)

    assert flow.run("Where?", output_type=Point).output == Point(1)
    assert "No stand-in fits the type Invoice" in flow.run("Total?", output_type=Invoice).notices

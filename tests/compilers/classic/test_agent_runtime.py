"""A function in `replace` has the LangGraph runtime that a tool has."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.config import get_stream_writer
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from orchestrator import RunError, load
from tests.support.durable import FLOWS, build_payment_rules


def test_function_can_write_custom_events_and_read_the_context(model):
    def report_context(messages):
        get_stream_writer()(get_runtime().context)
        return [AIMessage("Paid in full.")]

    model.set_rules(*build_payment_rules())
    events = load(FLOWS["team"], replace={"Clerk": report_context}).stream("Pay", context="ada")

    assert [(event.agent, event.data) for event in events if event.type == "custom"] == [("Clerk", "ada")]


def test_interrupt_in_a_function_is_refused_with_the_alternative(model):
    model.set_rules(*build_payment_rules())
    with pytest.raises(RunError, match="Ask for approval in a step"):
        load(FLOWS["team"], replace={"Clerk": lambda messages: interrupt("Pay?")}).run("Pay")

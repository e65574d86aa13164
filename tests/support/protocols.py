"""Flows and rules that the tests of MCP and AG-UI share."""

from tests.support.fastgpt import FastGPTBuilder

PAYMENT_RULES = (
    {"last": "42", "text": "Paid."},
    {"offered": "calculator", "last": "Pay", "calls": [{"name": "calculator", "args": {"input": "6*7"}}]},
    {"text": "Not paid."},
)
"""The model's rules for `build_approval_flow`."""


def build_choice_flow():
    canvas = FastGPTBuilder()
    choice = canvas.add_user_select("Which drink?", ["Tea", "Coffee"], canvas.start)
    canvas.add_answer("Tea it is.", choice.select_handle("Tea"))
    return canvas

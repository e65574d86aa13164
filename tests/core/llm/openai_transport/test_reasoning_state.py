"""Reasoning state returns with its tool calls, and only to the model that issued it."""

import pytest
from langchain_core.messages import ToolMessage

from orchestrator.core.llm.openai_transport.invocation import complete_chat
from orchestrator.core.types.messages import Message
from tests.core.llm.openai_transport.replies import (
    ADD_TOOL,
    MESSAGES,
    build_tool_call,
    create_model,
    encode_completion,
    encode_delta,
    encode_stream,
)
from tests.core.llm.openai_transport.test_invocation import RecordingHandler

SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
TEXT_BLOCK = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
ENCRYPTED_BLOCK = {"type": "reasoning.encrypted", "data": "ZW5j", "index": 0}


async def send_tool_result(server, raw, *, issuer, receiver, **options):
    """Return the assistant message that `receiver` is sent, after `issuer` replied with `raw` and it was stored."""
    server.set_rules({"raw": raw, "times": 1})
    reply = await complete_chat(issuer, MESSAGES, tools=[ADD_TOOL], **options)
    stored = Message(**Message.from_langchain(reply).to_dict())
    await complete_chat(
        receiver, [*MESSAGES, stored.to_langchain(), ToolMessage("2", tool_call_id="1")], tools=[ADD_TOOL]
    )
    return server.requests[1]["messages"][1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("deltas", "message_fields", "call_fields"),
    [
        ([{"reasoning_content": "I "}, {"reasoning_content": "add."}], {"reasoning_content": "I add."}, {}),
        ([{"reasoning_content": ""}], {"reasoning_content": ""}, {}),
        ([{"reasoning": "I add.", "reasoning_content": None}], {"reasoning": "I add."}, {}),
        ([], {}, SIGNATURE),
        (
            [
                {"reasoning_details": [TEXT_BLOCK | {"text": "I ", "signature": ""}]},
                {"reasoning_details": [TEXT_BLOCK | {"text": "add."}]},
                {"reasoning_details": [TEXT_BLOCK | {"signature": "c2ln"}, ENCRYPTED_BLOCK]},
            ],
            {"reasoning_details": [TEXT_BLOCK | {"text": "I add.", "signature": "c2ln"}, ENCRYPTED_BLOCK]},
            {},
        ),
    ],
    ids=["deepseek", "deepseek_empty", "vllm", "gemini", "openrouter"],
)
@pytest.mark.parametrize("on_token", [None, len])
@pytest.mark.parametrize("settings", [{}, {"callbacks": [RecordingHandler()]}], ids=["direct", "langchain"])
async def test_state_returns_in_its_original_fields(server, settings, on_token, deltas, message_fields, call_fields):
    call = build_tool_call("{}", "add", id="1", **call_fields)
    raw = encode_completion(tool_calls=[call], **message_fields)
    if on_token:
        raw = encode_stream(*(encode_delta(**delta) for delta in deltas), encode_delta(tool_calls=[call]))
    issuer = create_model(server, **settings)

    sent = await send_tool_result(server, raw, issuer=issuer, receiver=create_model(server), on_token=on_token)

    assert sent == {"role": "assistant", "content": None, "tool_calls": [call], **message_fields}


@pytest.mark.parametrize("changed_setting", ["model", "base_url"])
async def test_state_is_not_sent_to_another_model_or_server(server, changed_setting):
    raw = encode_completion(tool_calls=[build_tool_call("{}", "add", id="1", **SIGNATURE)], reasoning_content="I add.")
    receiver = create_model(server, **{changed_setting: server.url.replace("/v1", "/other/v1")})

    sent = await send_tool_result(server, raw, issuer=create_model(server), receiver=receiver)

    assert sent == {"role": "assistant", "content": None, "tool_calls": [build_tool_call("{}", "add", id="1")]}

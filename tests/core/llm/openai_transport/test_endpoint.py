import asyncio
import gzip
import json
import shutil
import ssl
import subprocess
import time
from contextvars import ContextVar
from itertools import batched

import openai
import pytest
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI, StreamChunkTimeoutError

from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI
from orchestrator.core.llm.openai_transport.invocation import complete_chat
from tests.core.llm.openai_transport.replies import (
    DONE,
    MESSAGES,
    collect_chunks,
    complete_buffered,
    complete_streaming,
    create_model,
    encode_delta,
    encode_event,
    encode_stream,
    invoke_model,
)
from tests.support.scripted_model import ScriptedModel

parametrize_streaming_calls = pytest.mark.parametrize("call_model", [complete_streaming, collect_chunks])


async def capture_error(call_model, model):
    with pytest.raises(openai.APIError) as caught:
        await call_model(model)
    error = caught.value
    return type(error), str(error), error.body, error.code, getattr(error, "request_id", None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        *({"status": status} for status in (400, 401, 402, 403, 404, 408, 409, 422, 429, 500, 503)),
        {"status": 400, "raw": json.dumps({"error": {"message": "The prompt is too long", "code": "long"}})},
        {"status": 502, "raw": "<html>Bad gateway</html>", "headers": {"x-request-id": "r1"}},
        {"raw": '{"choices": ', "cut": True},
    ],
    ids=str,
)
async def test_status_errors_match_chat_openai(server, rule):
    server.set_rules(rule)
    expected = await capture_error(invoke_model, create_model(server, ChatOpenAI))
    for call_model in (complete_buffered, invoke_model, complete_streaming, collect_chunks):
        assert await capture_error(call_model, create_model(server)) == expected


@parametrize_streaming_calls
@pytest.mark.parametrize("error", [{"message": "Overloaded", "type": "server_error"}, {"code": 400}, "Oops"])
async def test_stream_errors_match_chat_openai(server, call_model, error):
    server.set_rules({"raw": encode_stream(encode_delta(content="So"), encode_event(error=error))})
    assert await capture_error(call_model, create_model(server)) == await capture_error(
        collect_chunks, create_model(server, ChatOpenAI)
    )


@pytest.mark.parametrize("call_model", [complete_buffered, invoke_model, complete_streaming, collect_chunks])
async def test_error_finish_reason_raises_api_error(server, call_model):
    server.set_rules({"text": "So", "finish": "error"})
    with pytest.raises(openai.APIError, match="aborted the response"):
        await call_model(create_model(server))


@pytest.mark.parametrize("raw", ["<html>Sign in</html>", "[]", '{"error": {"message": "No"}}', '{"choices": []}'])
async def test_non_completion_body_raises_value_error(server, raw):
    server.set_rules({"raw": raw})
    with pytest.raises(ValueError, match=r"JSON object|No|no choices"):
        await complete_buffered(create_model(server))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "headers", "attempt_count"),
    [
        *((status, {}, 3) for status in (408, 409, 429, 500)),
        (400, {}, 1),
        (400, {"x-should-retry": "true"}, 3),
        (500, {"x-should-retry": "false"}, 1),
        (503, {"retry-after-ms": "999000"}, 1),
    ],
)
async def test_retry_counts_match_chat_openai(server, status, headers, attempt_count):
    for options in ({"model_class": ChatOpenAI}, {}):
        server.set_rules({"status": status, "headers": {"retry-after-ms": "1", **headers}})
        await capture_error(complete_buffered, create_model(server, max_retries=None, **options))
        assert len(server.requests) == attempt_count


@pytest.mark.parametrize("call_model", [complete_buffered, complete_streaming])
async def test_retry_waits_for_retry_after(server, call_model):
    server.set_rules({"status": 429, "headers": {"Retry-After": "0.1"}, "times": 1}, {"text": "Now"})
    start = time.monotonic()
    assert (await call_model(create_model(server, max_retries=1))).content == "Now"
    assert time.monotonic() - start >= 0.1


async def test_timeouts_and_truncated_responses_are_retried(server):
    server.set_rules({"text": "Late", "delay": 600, "times": 1}, {"raw": "{", "cut": True, "times": 1}, {"text": "Now"})
    assert (await complete_buffered(create_model(server, timeout=0.3, max_retries=20))).content == "Now"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call_model", "rule", "settings", "error"),
    [
        (complete_buffered, {"delay": 9}, {"timeout": 0.05}, openai.APITimeoutError),
        (complete_streaming, {"delay": 9}, {"timeout": (5, 0.05)}, openai.APITimeoutError),
        (complete_streaming, {"gap": 9}, {"timeout": 0.05}, openai.APITimeoutError),
        (complete_streaming, {"delay": 9}, {"stream_chunk_timeout": 0.05}, StreamChunkTimeoutError),
        (collect_chunks, {"gap": 9}, {"stream_chunk_timeout": 0.05}, StreamChunkTimeoutError),
        (
            complete_streaming,
            {"raw": [":\n\n"] * 900, "gap": 0.01},
            {"stream_chunk_timeout": 0.05},
            StreamChunkTimeoutError,
        ),
    ],
)
async def test_stalled_response_raises_timeout_error(server, call_model, rule, settings, error):
    server.set_rules({"text": "One two", **rule})
    with pytest.raises(error):
        await call_model(create_model(server, **settings))


async def test_default_chunk_timeout_of_langchain_does_not_apply(server, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_OPENAI_STREAM_CHUNK_TIMEOUT_S", "0.001")
    server.set_rules({"text": "One two", "delay": 0.02, "gap": 0.02})
    assert (await complete_streaming(create_model(server))).content == "One two"


async def test_chunk_timeout_ignores_total_duration_and_slow_consumer(monkeypatch):
    """The test advances the clock by 60 seconds before each chunk, and by 600 before it consumes the last two."""
    read_clock, offset_seconds = time.monotonic, 0
    monkeypatch.setattr(time, "monotonic", lambda: read_clock() + offset_seconds)
    outgoing, client_disconnected = asyncio.Queue(), asyncio.Event()

    async def handle_connection(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        while data := await outgoing.get():
            writer.write(data.encode())
        writer.write_eof()
        await reader.read()
        writer.close()
        client_disconnected.set()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as listener:
        base_url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        chunks = FastChatOpenAI(model="m", api_key="key", base_url=base_url, stream_chunk_timeout=100).astream(MESSAGES)
        for word in ("One ", "two ", "three ", "four "):
            offset_seconds += 60
            outgoing.put_nowait(encode_delta(content=word))
            assert (await anext(chunks)).text == word
        outgoing.put_nowait(encode_stream(encode_delta(content="five "), encode_delta(content="six")))
        outgoing.put_nowait(None)
        await client_disconnected.wait()
        offset_seconds += 600
        assert "".join([chunk.text async for chunk in chunks]) == "five six"


@parametrize_streaming_calls
@pytest.mark.parametrize("raw", [encode_delta(content="So"), encode_delta(content="So") + 'data: {"cho', "", DONE])
async def test_truncated_stream_raises_incomplete_stream_error(server, call_model, raw):
    server.set_rules({"raw": raw})
    with pytest.raises(IncompleteStreamError):
        await call_model(create_model(server))


@pytest.mark.slow
@parametrize_streaming_calls
@pytest.mark.parametrize("end", [[DONE], [encode_delta("stop")], [encode_delta("stop"), DONE, *[":\n"] * 9000]])
async def test_finish_reason_or_done_event_completes_stream(server, call_model, end):
    server.set_rules({"raw": [encode_delta(content="So"), *end], "gap": 0.01})
    async with asyncio.timeout(30):
        assert (await call_model(create_model(server))).content == "So"


async def test_connection_is_reused_across_streams_errors_and_models(server):
    server.set_rules({"status": 500, "times": 1}, {"raw": [encode_stream(encode_delta(content="So"))], "gap": 0.01})
    for call_model in (complete_streaming, collect_chunks, complete_streaming):
        await call_model(create_model(server, max_retries=1))
    assert (len(server.requests), server.connections) == (4, 1)


async def test_callbacks_run_in_caller_context_on_reused_connection(server):
    server.set_rules({"text": "One two three", "gap": 0.01})
    caller, callers = ContextVar("caller"), []
    for name in ("first", "second"):
        caller.set(name)
        await complete_chat(create_model(server), MESSAGES, on_token=lambda _: callers.append(caller.get()))
    assert (callers, server.connections) == (["first"] * 3 + ["second"] * 3, 1)


async def test_callback_error_is_not_converted_to_connection_error(server):
    def raise_broken_pipe(token):
        raise BrokenPipeError

    server.set_rules({"text": "One two", "gap": 0.01})
    with pytest.raises(BrokenPipeError):
        await complete_chat(create_model(server), MESSAGES, on_token=raise_broken_pipe)
    assert (await complete_streaming(create_model(server))).content == "One two"


@pytest.mark.slow
@parametrize_streaming_calls
@pytest.mark.parametrize("gap", [0, 0.005])
async def test_large_compressed_stream_is_read_completely(server, call_model, gap):
    compressed = gzip.compress(encode_stream(*[encode_delta(content="x" * 10_000)] * 300).encode())
    pieces = [bytes(piece) for piece in batched(compressed, 1000, strict=False)]
    server.set_rules({"raw": pieces, "gap": gap, "headers": {"content-encoding": "gzip"}})
    assert len((await call_model(create_model(server))).content) == 3_000_000


async def test_cancelled_stream_does_not_affect_next_call(server):
    server.set_rules({"text": "old " * 99, "gap": 0.05, "times": 1}, {"text": "New"})
    model = create_model(server)
    task = asyncio.create_task(complete_chat(model, MESSAGES, on_token=lambda _: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await complete_streaming(model)).content == "New"


async def test_large_request_body_is_resent_on_retry(server):
    server.set_rules({"status": 500, "times": 1})
    await complete_chat(create_model(server, max_retries=1), [HumanMessage("é" * 2**20)])
    assert [len(request["messages"][0]["content"]) for request in server.requests] == [2**20] * 2


async def test_proxy_is_selected_from_model_and_environment(server, monkeypatch):
    with ScriptedModel({"text": "Proxied"}) as proxy:
        proxy_url = proxy.url.removesuffix("/v1")
        assert (
            await complete_buffered(create_model(server, openai_proxy=proxy_url.replace("//", "//u:p@")))
        ).content == "Proxied"
        assert proxy.targets == [f"{server.url}/chat/completions"]
        assert proxy.headers[0]["proxy-authorization"] == "Basic dTpw"
        assert proxy.headers[0]["authorization"] == "Bearer key"
        monkeypatch.setenv("ALL_PROXY", proxy_url)
        assert (await complete_streaming(create_model(server))).content == "Proxied"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert (await complete_buffered(create_model(server))).content == "A scripted answer."


async def test_settings_are_read_from_environment(server, monkeypatch):
    for name, value in {"BASE_URL": f"{server.url}/", "API_KEY": "k", "ORG_ID": "o", "PROJECT_ID": "p"}.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    await complete_buffered(create_model(server, base_url=None, api_key=None))
    sent = [server.headers[0][name] for name in ("authorization", "openai-organization", "openai-project")]
    assert (sent, server.targets) == (["Bearer k", "o", "p"], ["/v1/chat/completions"])


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.slow
def test_certificate_is_trusted_only_through_ssl_cert_file(server, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    async def call_tls_server():
        listener = await asyncio.start_server(ScriptedModel().handle_connection, "127.0.0.1", ssl=context)
        try:
            return await complete_buffered(
                create_model(server, base_url=f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
            )
        finally:
            listener.close()

    with pytest.raises(openai.APIConnectionError):
        asyncio.run(call_tls_server())
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert asyncio.run(call_tls_server()).content == "A scripted answer."

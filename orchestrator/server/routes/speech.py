"""Flowise's `text-to-speech` API, with which the chat widget reads an answer aloud."""

import asyncio
import base64
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest
from fastapi.responses import StreamingResponse
from pydantic import Field

from orchestrator.core.types.errors import OrchestratorError
from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.json_codec import encode_json
from orchestrator.engine.postprocessing import synthesize_speech
from orchestrator.server.dependencies import FlowAccess, FlowAuthorizerDependency
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import ApiError
from orchestrator.server.openapi import STREAM_RESPONSES, describe_request_body
from orchestrator.server.request_bodies import read_model

router = APIRouter(tags=["Flowise"])
_CHARACTERS_PER_REQUEST = 4096
"""The length of text that counts as one request against the rate limit, because the provider bills by length."""


class SpeechTarget(InputModel):
    chatflow_id: str
    chat_id: str = ""
    chat_message_id: str = ""

    def get_stream_key(self, access: FlowAccess) -> tuple[str, ...]:
        return access.served.name, access.caller.owner, self.chat_id, self.chat_message_id


class SpeechRequest(SpeechTarget):
    text: str = Field("", max_length=100_000)


@router.post("/text-to-speech/generate", responses=STREAM_RESPONSES, openapi_extra=describe_request_body(SpeechRequest))
async def generate_speech(http_request: HttpRequest, authorize_flow: FlowAuthorizerDependency) -> Response:
    """Stream `text` as MP3, in the voice of the flow's settings."""
    body = await read_model(http_request, SpeechRequest)
    access = authorize_flow(body.chatflow_id)
    if not access.served.settings.server.speech_output:
        fix = "Set `speech_output = true` under [server] in the settings file."
        raise ApiError(403, f"Text to speech is off for the flow {access.served.name}. {fix}", code="forbidden")
    await access.enforce_rate_limit(weight=1 + len(body.text) // _CHARACTERS_PER_REQUEST)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream_speech(access, body), media_type="text/event-stream", headers=headers)


@router.post("/text-to-speech/abort", openapi_extra=describe_request_body(SpeechTarget))
async def abort_speech(http_request: HttpRequest, authorize_flow: FlowAuthorizerDependency) -> Response:
    """End the caller's stream of speech for a message, after the chunk that is being synthesized."""
    body = await read_model(http_request, SpeechTarget)
    access = authorize_flow(body.chatflow_id)
    if abort_event := access.context.speech_abort_events.pop(body.get_stream_key(access), None):
        abort_event.set()
    return JsonResponse(
        {"message": "TTS stream aborted successfully", "chatId": body.chat_id, "chatMessageId": body.chat_message_id}
    )


async def _stream_speech(access: FlowAccess, body: SpeechRequest) -> AsyncIterator[bytes]:
    """Yield the events of the response. As in Flowise, a failure is a `tts_error` event."""
    if not body.text.strip():
        yield _encode_event("tts_error", {"error": "The request has no `text`. Send the text to read aloud."})
        return
    message = {"chatMessageId": body.chat_message_id}
    abort_event = access.context.speech_abort_events.setdefault(body.get_stream_key(access), asyncio.Event())
    try:
        with access.context.rate_limiter.acquire_run_slot():
            yield _encode_event("tts_start", message | {"format": "mp3"})
            async for audio in synthesize_speech(access.served.flow.environment, body.text):
                if abort_event.is_set():
                    break
                yield _encode_event("tts_data", message | {"audioChunk": base64.b64encode(audio).decode()})
        yield _encode_event("tts_abort" if abort_event.is_set() else "tts_end", message)
    except (ApiError, OrchestratorError) as error:
        yield _encode_event("tts_error", {"error": str(error)})


def _encode_event(name: str, data: dict[str, Any]) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode_json({"event": name, "data": data}))

"""The stages that the settings add to a run: transcription, post-processing, follow-up questions and speech."""

import textwrap
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from orchestrator.core.http.client import FilePart, HttpResponse
from orchestrator.core.runtime.context import Context
from orchestrator.core.runtime.environment import Environment
from orchestrator.core.runtime.run import Run
from orchestrator.core.types.errors import OrchestratorError
from orchestrator.core.types.messages import Message
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.core.types.request import Request
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.scripts import run_code
from orchestrator.nodes.models.base import create_model_node
from orchestrator.nodes.models.openai import post_to_openai

_MAX_SPEECH_CHARACTERS = 4096
"""The input limit of one request to OpenAI's speech API."""
_DEFAULT_SPEECH_MODEL = "gpt-4o-mini-tts"
_FOLLOW_UP_SCHEMA = {
    "type": "object",
    "properties": {"questions": {"type": "array", "items": {"type": "string"}}},
    "required": ["questions"],
}


def _create_setting_node(env: Environment, name: str, label: str, code: str = "") -> Node:
    """Return a node for a setting, so that errors can name it and `[credentials]` can refer to it."""
    return Node(spec=NodeSpec(name, name, label, {"code": code}), env=env)


async def transcribe_request(env: Environment, request: Request) -> Request:
    """Return `request` with the transcript of its first audio upload as the question."""
    audio = next((upload for upload in request.uploads if upload.is_audio), None)
    if audio is None:
        return request

    async def transcribe() -> Any:
        speech, mime = env.settings.speech, audio.mime.partition(";")[0] or "audio/webm"
        recording = FilePart(f"audio.{mime.partition('/')[2]}", audio.decode_content(), mime)
        form = {"file": recording, "model": speech.to_text, "language": speech.language}
        return (await _call_audio_api(env, "transcriptions", form=form)).json()["text"]

    text = await env.policy.await_service(transcribe, stub=lambda: "[Dry run: a stand-in for the words of the audio.]")
    other_uploads = [upload for upload in request.uploads if upload is not audio]
    return request.model_copy(update={"question": text, "uploads": other_uploads})


async def finalize_answer(run: Run, *, is_post_processed: bool = False) -> None:
    settings, result = run.env.settings, run.result
    if settings.post_processing and not is_post_processed:
        await post_process(run)
    if settings.follow_ups.model and result.text and not run.request.depth:
        try:
            result.follow_ups = await _suggest_follow_ups(run, settings.follow_ups.model)
        except OrchestratorError as error:  # The answer is complete, and may already have been streamed.
            run.add_notice(f"No follow-up questions were suggested: {error}")
    if run.env.policy.substitute_value(settings.speech.from_text, ""):
        result.audio = b"".join([audio async for audio in synthesize_speech(run.env, result.text)])


async def synthesize_speech(env: Environment, text: str) -> AsyncIterator[bytes]:
    """Yield `text` as consecutive pieces of MP3. A dry run yields none."""
    speech = env.settings.speech
    options = {"model": speech.from_text or _DEFAULT_SPEECH_MODEL, "voice": speech.voice, "response_format": "mp3"}
    for chunk in env.policy.list_external(lambda: textwrap.wrap(text, _MAX_SPEECH_CHARACTERS)):
        yield (await _call_audio_api(env, "speech", json={**options, "input": chunk})).body


async def _suggest_follow_ups(run: Run, model_reference: str) -> list[str]:
    from orchestrator.core.llm.structured_output import request_structured_output

    settings, node = run.env.settings.follow_ups, _create_setting_node(run.env, "follow_ups", "Follow-up prompts")
    with Context.from_node(run, node, node.spec.id).enter_unreported() as ctx:
        model_node = create_model_node(node, model_reference, {"temperature": settings.temperature})
        messages = [Message("user", settings.prompt.replace("{history}", run.result.text))]
        model = await model_node.create_instance(ctx)
        return list((await request_structured_output(ctx, model, messages, _FOLLOW_UP_SCHEMA))["questions"])


async def post_process(run: Run) -> None:
    """Replace the run's answer with what the `post_processing` code of the settings returns."""
    code = run.env.credentials.restore_secrets(run.env.settings.post_processing)
    node, result = _create_setting_node(run.env, "post_processing", "Post-processing", code), run.result
    raw_answer = result.text
    with Context.from_node(run, node, node.spec.id) as ctx:
        ctx.step.listed = False
        flow = {
            "rawOutput": raw_answer,
            "chatHistory": [message.to_dict() for message in run.history],
            "usedTools": [use.to_flowise_dict() for use in result.tools],
            "sourceDocuments": [source.to_flowise_dict() for source in result.sources],
        }
        run.set_answer(await run_code(ctx, node, code, **flow))
    if run.messages_to_persist and run.messages_to_persist[-1].content == raw_answer:
        run.messages_to_persist[-1] = replace(run.messages_to_persist[-1], content=result.text)


async def _call_audio_api(env: Environment, path: str, **body: Any) -> HttpResponse:
    node = _create_setting_node(env, "speech", "Speech")
    try:
        return await post_to_openai(node, f"audio/{path}", **body)
    except OrchestratorError as error:
        raise error.attach_node(*node.spec.names) from error.__cause__

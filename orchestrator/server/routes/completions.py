"""FastGPT's chat completions API, which is compatible with OpenAI's clients."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest
from pydantic import BaseModel

from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import InputModel
from orchestrator.core.types.request import Request, Upload
from orchestrator.engine.requests import build_request
from orchestrator.server.auth import ANONYMOUS_CALLER, Caller
from orchestrator.server.dependencies import CallerDependency, FlowAccessDependency, ServerContext
from orchestrator.server.encoding import JsonResponse
from orchestrator.server.errors import CONTENT_FILTER_CODES, ApiError
from orchestrator.server.flow_registry import ServedFlow
from orchestrator.server.openapi import STREAM_RESPONSES, describe_request_body
from orchestrator.server.request_bodies import create_bad_request_error, read_model
from orchestrator.server.streams.openai import CompletionEncoder

router = APIRouter(tags=["FastGPT and OpenAI"])
_EXAMPLE_BODY = {"model": "team", "messages": [{"role": "user", "content": "Hello"}]}


class ImageUrl(BaseModel):
    url: str


class InputAudio(BaseModel):
    data: str
    format: str = "wav"


class ContentPart(BaseModel):
    type: Literal["text", "image_url", "file_url", "input_audio", "refusal"]
    text: str = ""
    image_url: ImageUrl | None = None
    input_audio: InputAudio | None = None
    name: str = ""
    url: str = ""

    def to_upload(self) -> Upload | None:
        if self.image_url:
            return Upload(type="url", mime="image/*", data=self.image_url.url)
        if audio := self.input_audio:
            mime = f"audio/{audio.format}"
            return Upload(type="audio", mime=mime, data=f"data:{mime};base64,{audio.data}")
        return Upload(type="url", name=self.name, data=self.url) if self.url else None


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None

    @property
    def parts(self) -> list[ContentPart]:
        return [ContentPart(type="text", text=self.content)] if isinstance(self.content, str) else self.content or []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if part.type == "text")

    @property
    def uploads(self) -> list[Upload]:
        return [upload for part in self.parts if (upload := part.to_upload())]


class StreamOptions(InputModel):
    include_usage: bool = False


class CompletionRequest(InputModel):
    """The request body. Sampling parameters are ignored, because the flow defines them."""

    model: str = ""
    app_id: str = ""
    messages: list[ChatMessage] = []
    chat_id: str | None = None
    response_chat_item_id: str | None = None
    variables: dict[str, Any] = {}
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    detail: bool = False

    def to_request(self, *, is_plugin: bool, include_history_files: bool) -> Request:
        *earlier_messages, last = self.messages or [ChatMessage(role="user")]
        if not is_plugin and not (self.messages and last.role == "user"):
            raise create_bad_request_error(
                "The last item of `messages` must have the role `user`.", "End the list with the question."
            )
        # With a chatId the stored history is used, so the request's messages would duplicate it.
        history = [
            {
                "role": "system" if message.role == "developer" else message.role,
                "content": message.text,
                "uploads": files,
            }
            for message in earlier_messages
            if self.chat_id is None and message.role not in ("tool", "function")
            if (files := message.uploads if include_history_files else []) or message.text
        ]
        return build_request(
            question=last.text,
            session=self.chat_id,
            vars=self.variables,
            history=history,
            uploads=last.uploads,
            alias=self.response_chat_item_id,
        )


@router.post(
    "/chat/completions",
    operation_id="complete_api_v1_chat_completions_post",
    responses=STREAM_RESPONSES,
    openapi_extra=describe_request_body(CompletionRequest, _EXAMPLE_BODY),
)
async def create_completion(http_request: HttpRequest) -> Response:
    """Run a turn of the flow named by `appId`, the API key's suffix or `model`, or of the key's only flow."""
    context = ServerContext.from_request(http_request)
    caller, suffix = context.authenticator.authenticate_request(http_request.headers)
    if caller is ANONYMOUS_CALLER and not context.list_flows(caller):
        caller.require_key()
    body = await read_model(http_request, CompletionRequest)
    access = context.authorize_flow(
        http_request, caller, body.app_id or suffix or _resolve_flow_name(context, caller, body.model)
    )
    flow = access.served.flow
    is_plugin = any(node.spec.type == "pluginInput" for node in flow.info.nodes.values())
    reads_file_urls = flow.kind == "workflow"
    request = body.to_request(is_plugin=is_plugin, include_history_files=reads_file_urls)
    if not reads_file_urls and not all(upload.is_image or upload.is_audio for upload in request.uploads):
        raise create_bad_request_error(
            f"A flow of kind {flow.kind!r} cannot read a `file_url` part.", "Send the file's text in the message."
        )
    turn = await access.prepare_turn(request)
    encoder = CompletionEncoder(flow, body.chat_id, body.detail or is_plugin, body.stream_options.include_usage)
    if body.stream:
        return turn.create_stream_response(encoder)
    try:
        return JsonResponse(encoder.build_completion(await turn.await_result(encoder.collect_reasoning)))
    except RunError as error:
        if not (encoder.detail and error.result) or error.problems[0].code in CONTENT_FILTER_CODES:
            raise
        # Like FastGPT, return the partial result. Without `detail`, OpenAI's clients would miss the error.
        return JsonResponse(
            encoder.build_completion(error.result) | {"error": ApiError.from_exception(error).to_openai_dict()["error"]}
        )


def _resolve_flow_name(context: ServerContext, caller: Caller, model: str) -> str:
    """Return `model` if it names a flow, or else the caller's only flow.

    FastGPT ignores `model`, so its clients send arbitrary values.
    """
    if context.flow_registry.find_by_name(model):
        return model
    names = [served.name for served in context.list_flows(caller)]
    if len(names) != 1:
        message = f'There is no flow "{model}". Set `model` to one of: {", ".join(names)}.'
        raise ApiError(404, message, code="model_not_found")
    return names[0]


@router.get("/models", operation_id="models_api_v1_models_get")
async def list_models(http_request: HttpRequest, caller: CallerDependency) -> dict[str, Any]:
    """List the flows that the caller may call."""
    flows = ServerContext.from_request(http_request).list_flows(caller)
    if not flows:
        caller.require_key()
    return {"object": "list", "data": [_serialize_model(served) for served in flows]}


@router.get("/models/{flow}", operation_id="model_api_v1_models__flow__get")
async def get_model(access: FlowAccessDependency) -> dict[str, Any]:
    return _serialize_model(access.served)


def _serialize_model(served: ServedFlow) -> dict[str, Any]:
    return {
        "id": served.name,
        "object": "model",
        "created": served.modified_at,
        "owned_by": "orchestrator",
        "kind": served.loaded_flow and served.loaded_flow.kind,
        "error": served.error and str(served.error),
    }

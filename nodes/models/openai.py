"""OpenAI's chat models, and any server that implements the OpenAI protocol."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import AliasChoices, Field, SecretStr

from orchestrator.core.llm.capabilities import SAMPLING_FIELDS, Capabilities
from orchestrator.core.types.fields import Json, Model, split_commas
from orchestrator.nodes.base.node import Node
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.models.base import ChatModel, build_header_overrides
from orchestrator.nodes.models.profiles import find_openai_profile

if TYPE_CHECKING:
    from orchestrator.core.http.client import HttpResponse

OPENAI = Service("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL")
_ACCOUNT_HEADERS = {
    "OpenAI-Organization": ("OPENAI_ORG_ID", "OPENAI_ORGANIZATION"),
    "OpenAI-Project": ("OPENAI_PROJECT_ID",),
}


async def post_to_openai(node: Node, path: str, **body: Any) -> HttpResponse:
    """Send a POST request to `path`, for an OpenAI API other than chat and embeddings."""
    return await OPENAI.call(node, "POST", f"/{path}", **body)


def use_legacy_token_limit(payload: dict[str, Any]) -> None:
    """Rename `max_completion_tokens`, which only OpenAI's reasoning models require and many servers ignore."""
    if "max_completion_tokens" in payload:
        payload["max_tokens"] = payload.pop("max_completion_tokens")


def build_request_headers(node: Node, url: str, key: str, custom_headers: Mapping[str, Any]) -> dict[str, str]:
    """Return `custom_headers`. Unless `url` is OpenAI's, also blank the headers that the SDK reads from variables."""
    headers = {name: str(value) for name, value in custom_headers.items()}
    if url == node.env.rewrite_host(OPENAI.get_base_url()):
        return headers
    account = {header: "" for header, variables in _ACCOUNT_HEADERS.items() if any(map(os.environ.get, variables))}
    return account | build_header_overrides("OPENAI_CUSTOM_HEADERS", {"authorization": f"Bearer {key}"}) | headers


class OpenAIProtocol(ChatModel):
    """The base class for models that use the Chat Completions API."""

    frequency_penalty: float | None = None
    """The penalty for a token, in proportion to how often it has occurred."""
    presence_penalty: float | None = None
    """The penalty for a token that has occurred."""
    stop_sequence: str = Field("", validation_alias=AliasChoices("stopSequence", "stop"))
    """The stop sequences, separated by commas."""
    reasoning_effort: str | None = Field(None, examples=["low", "medium", "high"])
    """The reasoning effort, which is sent only to a reasoning model."""
    timeout: float | None = None
    """The request timeout in milliseconds."""
    base_options: Json[dict[str, Any]] = {}
    """Extra request headers."""

    def build_client_options(self, url: str, key: str) -> dict[str, Any]:
        """Return the constructor arguments of the LangChain model for the base URL `url` and the API key `key`."""
        options = self.get_common_options() | {
            "base_url": url,
            "api_key": SecretStr(key),
            "stream_usage": True,
            "max_retries": self.max_retries,
            "extra_body": self.request_fields or None,
            "frequency_penalty": self.frequency_penalty,
            "presence_penalty": self.presence_penalty,
            "stop": split_commas(self.stop_sequence) or None,
            "timeout": self.timeout and self.timeout / 1000,
            "default_headers": build_request_headers(self, url, key, self.base_options) or None,
        }
        if self.is_reasoning_model:
            options["reasoning_effort"] = self.reasoning_effort
        return options

    @property
    def is_reasoning_model(self) -> bool:
        """Whether the model takes the request fields of OpenAI's reasoning models."""
        if (options := self.model_options) and options.reasoning_output is not None:
            return options.reasoning_output
        return bool(find_openai_profile(self.model_name).get("reasoning_output"))

    def get_capabilities(self, model: Model) -> Capabilities:
        profile = find_openai_profile(self.model_name)
        capabilities = Capabilities.from_profile(profile)
        if not self.is_reasoning_model:
            return capabilities
        # A reasoning model takes the sampling fields only while reasoning is off.
        omitted_fields = capabilities.omitted_fields if self.reasoning_effort == "none" else SAMPLING_FIELDS
        effort = self.request_fields.get("reasoning_effort") or self.reasoning_effort
        is_reasoning = (effort or profile.get("reasoning_effort_default", "none")) != "none"
        return replace(
            capabilities,
            omitted_fields=omitted_fields | {"stop"},
            tools_need_responses_api=is_reasoning and "none" in profile.get("reasoning_effort_levels", ()),
        )

    def connect(self, url: str, key: str) -> Model:
        from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI

        return FastChatOpenAI(**self.build_client_options(url, key))


class ResponsesProtocol(OpenAIProtocol):
    """The base class for a provider that also has the Responses API."""

    def build_responses_options(self, url: str, key: str) -> dict[str, Any]:
        """Return the constructor arguments of the LangChain model that uses the Responses API."""
        return self.build_client_options(url, key)

    def create_responses_factory(self, url: str, key: str) -> Callable[[], Model]:
        from orchestrator.core.llm.openai_transport.chat_model import FastChatOpenAI

        @cache
        def get_model() -> Model:
            options: dict[str, Any] = self.build_responses_options(url, key) | {"use_responses_api": True}
            fields = self.request_fields
            for name in ("reasoning_effort", "verbosity"):  # LangChain renames these for the Responses API.
                if name in fields:
                    options[name] = fields.pop(name)
            options["extra_body"] = fields or None
            return FastChatOpenAI(**options)

        return get_model


class ChatOpenAI(ResponsesProtocol, export=("chatOpenAI", "chatOpenAICustom")):
    """OpenAI's chat models, or those of any server that implements the OpenAI protocol."""

    provider = "openai"
    service = OPENAI
    unhonoured: ClassVar = {
        "proxyUrl": "A flow file cannot route keys through a proxy. Set HTTPS_PROXY instead.",
        "strictToolCalling": "Arguments are validated against the tool's schema, and invalid calls are retried.",
        "reasoningSummary": "Summaries are not requested.",
    }

    model_name: str = "gpt-4o-mini"

    def build_client_options(self, url: str, key: str) -> dict[str, Any]:
        options = super().build_client_options(url, key)
        return options if self.is_reasoning_model else options | {"dialect": use_legacy_token_limit}

    def get_price_provider(self) -> str:
        return ""  # A gateway serves the models of other vendors through this node.

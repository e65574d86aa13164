"""Providers that implement the OpenAI protocol. Each class declares its provider's deviations."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import AliasChoices, Field, field_validator

from orchestrator.core.llm.capabilities import Capabilities
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import Model, drop_none_values
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.models.base import MODEL_NAME_ALIASES
from orchestrator.nodes.models.openai import ChatOpenAI, OpenAIProtocol, use_legacy_token_limit

type Payload = dict[str, Any]


class Compatible(OpenAIProtocol):
    """The base class for a provider with an OpenAI-compatible API. A subclass sets `provider` and `service`."""

    url_suffix: ClassVar[str] = ""
    """The path that is appended to a base URL that does not end with it."""

    def get_extra_body(self) -> Payload:
        """Return the provider-specific fields to add to each request body."""
        return {}

    def adapt_payload(self, payload: Payload) -> None:
        """Mutate the Chat Completions request `payload` so that the provider accepts it."""
        use_legacy_token_limit(payload)
        # Several providers reject the `name` field, which a supervisor needs to distinguish its workers.
        for message in payload["messages"]:
            if (
                (name := message.pop("name", None))
                and message["role"] == "user"
                and isinstance(message["content"], str)
            ):
                message["content"] = f"{name}: {message['content']}"

    def build_client_options(self, url: str, key: str) -> Payload:
        url = url.rstrip("/").removesuffix("/chat/completions").removesuffix(self.url_suffix) + self.url_suffix
        overrides = {
            "dialect": self.adapt_payload,
            "extra_body": self.get_extra_body() | self.request_fields or None,
            "use_responses_api": False,
        }
        return super().build_client_options(url, key) | overrides


class Groq(Compatible, export="groqChat"):
    """Models on Groq."""

    provider, service = "groq", Service("https://api.groq.com/openai/v1", "GROQ_API_KEY")


class OpenRouter(Compatible, export="chatOpenRouter"):
    """Models through OpenRouter."""

    provider, service = "openrouter", Service("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY")

    def get_capabilities(self, model: Model) -> Capabilities:
        return replace(super().get_capabilities(model), cache_markers=self.model_name.startswith("anthropic/"))


class Fireworks(Compatible, export=("chatFireworks", "fireworks")):
    """Models on Fireworks AI."""

    provider, service = "fireworks", Service("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY")

    model_name: str = Field("accounts/fireworks/models/llama-v3p1-8b-instruct", validation_alias=MODEL_NAME_ALIASES)


class Nvidia(Compatible, export="chatNvidiaNIM"):
    """NVIDIA's hosted models, or a NIM of your own."""

    provider, service = "nvidia", Service("https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY")


class Together(Compatible, export=("chatTogetherAI", "togetherAI")):
    """Models on Together AI."""

    provider, service = "together", Service("https://api.together.xyz/v1", "TOGETHER_API_KEY")

    top_k: int | None = None
    """The number of most likely tokens to sample from."""
    repeat_penalty: float | None = None
    """The penalty for repeated tokens."""

    def get_extra_body(self) -> Payload:
        return drop_none_values(top_k=self.top_k, repetition_penalty=self.repeat_penalty)


class Perplexity(Compatible, export="chatPerplexity"):
    """Perplexity's Sonar models, which search the web."""

    provider, service = "perplexity", Service("https://api.perplexity.ai", "PERPLEXITY_API_KEY")
    unhonoured: ClassVar = {"proxyUrl": ChatOpenAI.unhonoured["proxyUrl"]}

    model_name: str = Field("sonar", validation_alias=MODEL_NAME_ALIASES)
    top_k: int | None = None
    """The number of most likely tokens to sample from."""

    def problems(self) -> Iterable[Problem]:
        yield from super().problems()
        if not (self.env.model or self.model_name in self.env.settings.models):
            cause = "Perplexity discontinued Sonar chat completions on 2026-09-27, in favour of its Agent API."
            fix = "Replace the model under [models] in the settings file, and give the agent a web search tool."
            yield Problem("discontinued", cause, fix, fatal=False)

    def get_extra_body(self) -> Payload:
        return drop_none_values(top_k=self.top_k)

    def adapt_payload(self, payload: Payload) -> None:
        super().adapt_payload(payload)
        _normalize_messages(payload)


class Sambanova(Compatible, export=("chatSambanova", "sambanova")):
    """Models on SambaNova Cloud."""

    provider, service = "sambanova", Service("https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY")

    model_name: str = Field("Meta-Llama-3.3-70B-Instruct", validation_alias=MODEL_NAME_ALIASES)

    @field_validator("base_url")
    @classmethod
    def _correct_scheme(cls, url: str | None) -> str | None:
        """Correct the misspelt scheme in Flowise's default `url`."""
        return url and url.replace("htps://", "https://")


class Comet(Compatible, export="chatCometAPI"):
    """Models through CometAPI."""

    provider, service = "cometapi", Service("https://api.cometapi.com/v1", "COMETAPI_KEY")

    model_name: str = Field("gpt-5-mini", validation_alias=MODEL_NAME_ALIASES)


class Alibaba(Compatible, export="chatAlibabaTongyi"):
    """Alibaba's Qwen models."""

    provider, service = "alibaba", Service("https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY")


class Cerebras(Compatible, export="chatCerebras"):
    """Models on Cerebras."""

    provider, service = "cerebras", Service("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY")

    model_name: str = Field("llama3.1-8b", validation_alias=MODEL_NAME_ALIASES)


class SelfHostedChatModel(Compatible, export=("chatLocalAI", "chatLitellm")):
    """A LocalAI or LiteLLM server."""

    # There is no provider URL, so each base URL receives only the key that is bound to it.
    service = Service("", "OPENAI_API_KEY")

    base_url: str = Field(validation_alias="basePath", pattern="^https?://")

    def needs(self) -> Iterable[Need]:
        return () if self.effective_node is self else super().needs()


class XAI(Compatible, export="chatXAI"):
    """xAI's Grok models."""

    provider, service = "xai", Service("https://api.x.ai/v1", "XAI_API_KEY")

    def get_price_provider(self) -> str:
        return "x-ai"


class DeepSeek(Compatible, export="chatDeepseek"):
    """DeepSeek's models."""

    provider, service = "deepseek", Service("https://api.deepseek.com", "DEEPSEEK_API_KEY")

    model_name: str = Field("deepseek-chat", validation_alias=MODEL_NAME_ALIASES)
    thinking: bool = False
    """Whether thinking mode is enabled. A model with `reasoner` in its name always thinks."""

    def get_extra_body(self) -> Payload:
        """Set the thinking mode explicitly, because current models enable it by default."""
        return {"thinking": {"type": "enabled" if self._is_thinking_enabled else "disabled"}}

    def get_capabilities(self, model: Model) -> Capabilities:
        """Force no tool call in thinking mode, where DeepSeek rejects it."""
        return Capabilities(forced_call="auto" if self._is_thinking_enabled else "named")

    def build_client_options(self, url: str, key: str) -> Payload:
        return super().build_client_options(url, key) | {"returns_reasoning": self._is_thinking_enabled}

    @property
    def _is_thinking_enabled(self) -> bool:
        return self.thinking or "reasoner" in self.model_name


class Cohere(Compatible, export=("chatCohere", "cohere")):
    """Cohere's Command models, through its compatibility API."""

    provider, service = "cohere", Service("https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY")

    model_name: str = Field("command-r7b-12-2024", validation_alias=MODEL_NAME_ALIASES)

    def adapt_payload(self, payload: Payload) -> None:
        super().adapt_payload(payload)
        _normalize_messages(payload)
        if "tool_choice" in payload:  # Cohere cannot force a tool by name, but a forced call offers only one.
            payload["tool_choice"] = "required"


class HuggingFace(Compatible, export=("chatHuggingFace", "huggingFaceInference_LLMs")):
    """Hugging Face's inference providers, or an inference endpoint of your own."""

    provider, service = "huggingface", Service("https://router.huggingface.co/v1", "HF_TOKEN")
    url_suffix = "/v1"
    unhonoured: ClassVar = {"hfTopK": "Hugging Face's chat API has no such field."}

    model_name: str = Field("tgi", validation_alias=AliasChoices("model", "modelName"))
    """The name of the model. A dedicated endpoint serves one model, under any name."""


class Mistral(Compatible, export="chatMistralAI"):
    """Mistral's models."""

    provider, service = "mistral", Service("https://api.mistral.ai/v1", "MISTRAL_API_KEY")
    url_suffix = "/v1"

    model_name: str = Field("mistral-tiny", validation_alias=MODEL_NAME_ALIASES)
    random_seed: int | None = None
    """The seed for sampling."""
    safe_mode: bool | None = None
    """Whether Mistral prepends its safety prompt."""

    def get_extra_body(self) -> Payload:
        return drop_none_values(random_seed=self.random_seed, safe_prompt=self.safe_mode)

    def adapt_payload(self, payload: Payload) -> None:
        super().adapt_payload(payload)
        _normalize_messages(payload)
        payload.pop("stream_options", None)  # Mistral rejects unknown fields, and always sends the usage.
        messages: list[Payload] = []
        for message in payload["messages"]:
            if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "I have the result."})
            for call in message.get("tool_calls", ()):
                call["id"] = _shorten_call_id(call["id"])
            if message["role"] == "tool":
                message["tool_call_id"] = _shorten_call_id(message["tool_call_id"])
            messages.append(message)
        payload["messages"] = messages


def _shorten_call_id(call_id: str) -> str:
    """Return an id of nine alphanumerics, as Mistral requires. `call_id` may come from another provider."""
    return call_id if re.fullmatch(r"[A-Za-z0-9]{9}", call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _normalize_messages(payload: Payload) -> None:
    from langchain_core.messages import convert_to_messages

    from orchestrator.core.llm.openai_transport.messages import serialize_message
    from orchestrator.nodes.models.adapters.message_order import normalize_turn_order

    payload["messages"] = [
        serialize_message(turn) for turn in normalize_turn_order(convert_to_messages(payload["messages"]))
    ]

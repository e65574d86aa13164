"""Anthropic's models."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pydantic import Field, SecretStr

from orchestrator.core.llm.capabilities import Capabilities
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.fields import Model, drop_none_values
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.models.base import ChatModel, build_header_overrides


class ChatAnthropic(ChatModel, export="chatAnthropic"):
    """Anthropic's Claude models, with extended or adaptive thinking."""

    provider = "anthropic"
    service = Service(
        "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "anthropic", "langchain_anthropic"
    )

    model_name: str = "claude-haiku-4-5"
    top_k: int | None = None
    """The number of most likely tokens to sample from."""
    extended_thinking: bool = False
    """Whether the model thinks within `budgetTokens`. The sampling inputs are then not sent."""
    budget_tokens: int = 1024
    """The token budget of extended thinking."""
    adaptive_thinking: bool = False
    """Whether the model decides how much to think. It takes precedence over `extendedThinking`."""
    thinking_effort: str | None = Field(None, examples=["low", "medium", "high"])
    """The effort of adaptive thinking."""

    def problems(self) -> Iterable[Problem]:
        if self.top_p is not None and self.temperature is not None:
            detail = "Claude takes a temperature or Top P, not both, so only Top P is sent."
            yield Problem("unhonoured", "The input temperature has no effect.", detail, fatal=False)

    def _build_thinking_options(self) -> dict[str, Any]:
        if self.adaptive_thinking:
            return {"thinking": {"type": "adaptive"}, **drop_none_values(effort=self.thinking_effort)}
        return {"thinking": {"type": "enabled", "budget_tokens": self.budget_tokens}} if self.extended_thinking else {}

    def get_capabilities(self, model: Model) -> Capabilities:
        capabilities = replace(super().get_capabilities(model), cache_markers=True, json_mode=False)
        return replace(capabilities, forced_call="auto") if self._build_thinking_options() else capabilities

    def get_call_params(self) -> dict[str, Any]:
        return drop_none_values(extra_body=self.request_fields or None)

    def connect(self, url: str, key: str) -> Model:
        from orchestrator.nodes.models.adapters.anthropic import StrictChatAnthropic

        options = self.get_common_options() | drop_none_values(top_k=self.top_k) | self._build_thinking_options()
        if "thinking" in options:
            options |= dict.fromkeys(("temperature", "top_p", "top_k"))
        elif self.top_p is not None:
            options["temperature"] = None
        elif self.temperature:
            options["temperature"] = min(self.temperature, 1)  # A replaced model's temperature can be 2.
        if url != self.env.rewrite_host(self.service.get_base_url()):
            options["default_headers"] = build_header_overrides(
                "ANTHROPIC_CUSTOM_HEADERS", {"authorization": f"Bearer {key}"}
            )
        return StrictChatAnthropic(base_url=url, api_key=SecretStr(key), max_retries=self.max_retries, **options)

"""Google's Gemini models."""

from typing import Any

from pydantic import AliasChoices, Field, SecretStr

from orchestrator.core.types.fields import InputModel, Json, Model, drop_none_values
from orchestrator.nodes.base.service import Service
from orchestrator.nodes.models.base import ChatModel


class _SafetyRule(InputModel):
    harm_category: str = ""
    """The category, such as `HARM_CATEGORY_HARASSMENT`."""
    harm_block_threshold: str = ""
    """The threshold, such as `BLOCK_ONLY_HIGH`."""


class Gemini(ChatModel, export="chatGoogleGenerativeAI"):
    """Google's Gemini models, with thinking and safety settings."""

    provider = "google"
    service = Service(
        "https://generativelanguage.googleapis.com",
        "GOOGLE_API_KEY",
        "GOOGLE_GEMINI_BASE_URL",
        "google",
        "langchain_google_genai",
    )

    model_name: str = Field("gemini-2.5-flash", validation_alias=AliasChoices("customModelName", "modelName"))
    top_k: int | None = None
    """The number of most likely tokens to sample from."""
    thinking_budget: int | None = None
    """The token budget for thinking."""
    thinking_level: str | None = None
    """The amount of thinking, such as `low` or `high`. It takes precedence over `thinkingBudget`."""
    safety_settings: Json[list[_SafetyRule]] = []
    """The blocking threshold of each harm category."""
    harm_category: Json[list[str]] = []
    """Legacy: the categories of `safetySettings`."""
    harm_block_threshold: Json[list[str]] = []
    """Legacy: the thresholds of `safetySettings`, in the order of `harmCategory`."""

    def _build_thinking_options(self) -> dict[str, Any]:
        if self.thinking_level:
            return {"thinking_level": self.thinking_level.lower(), "include_thoughts": True}
        return drop_none_values(
            thinking_budget=self.thinking_budget, include_thoughts=bool(self.thinking_budget) or None
        )

    def get_call_params(self) -> dict[str, Any]:
        return {"http_options": {"extra_body": fields}} if (fields := self.request_fields) else {}

    def connect(self, url: str, key: str) -> Model:
        from orchestrator.nodes.models.adapters.google import StrictChatGemini

        rules = [(rule.harm_category, rule.harm_block_threshold) for rule in self.safety_settings]
        rules += zip(self.harm_category, self.harm_block_threshold, strict=False)
        safety = dict(filter(all, reversed(rules)))
        options = (
            self.get_common_options()
            | self._build_thinking_options()
            | drop_none_values(top_k=self.top_k, safety_settings=safety or None)
        )
        # The environment could otherwise select Vertex AI, which would send Google Cloud credentials to `url`.
        return StrictChatGemini(
            client_options=url, api_key=SecretStr(key), vertexai=False, retries=self.max_retries, **options
        )

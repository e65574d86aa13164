"""Text completion models, which take a prompt instead of a list of messages."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import Json, Model, drop_none_values
from orchestrator.core.types.javascript_values import to_text
from orchestrator.nodes.base.service import MAX_RETRIES, Service
from orchestrator.nodes.models.base import ChatModel
from orchestrator.nodes.models.openai import OPENAI, OpenAIProtocol

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

_CHAT_ONLY = re.compile(r"(gpt-|chatgpt|o\d)(?!.*instruct)")
_DEFAULT_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.5


def _create_chat_model(
    node: ChatModel, complete_prompt: Callable[[str], Awaitable[AIMessage]], parameters: dict[str, Any]
) -> Model:
    from orchestrator.nodes.models.adapters.completion import CompletionChatModel

    return CompletionChatModel(
        model=node.model_name,
        max_tokens=parameters.get("max_tokens"),
        cache=node.cache,
        complete_prompt=complete_prompt,
        parameters=parameters,
    )


class OpenAICompletion(OpenAIProtocol, export="openAI"):
    """OpenAI's completion models. If the node names a chat model, it uses the chat API."""

    service = OPENAI

    model_name: str = "gpt-3.5-turbo-instruct"
    best_of: int | None = None
    """The number of completions from which the server selects the best."""

    def _build_parameters(self) -> dict[str, Any]:
        names = {"temperature", "top_p", "frequency_penalty", "presence_penalty", "best_of"}
        return {
            "max_tokens": self.max_tokens or 256,
            **self.model_dump(include=names, exclude_none=True),
            **self.request_fields,
        }

    def connect(self, url: str, key: str) -> Model:
        if _CHAT_ONLY.match(self.model_name):
            return super().connect(url, key)
        return _create_chat_model(self, self._complete_prompt, self._build_parameters())

    async def _complete_prompt(self, prompt: str) -> AIMessage:
        from langchain_core.messages import AIMessage

        response = await self.service.call(
            self,
            "POST",
            "/completions",
            base_url=self.base_url,
            retries=MAX_RETRIES,
            json={"model": self.model_name, "prompt": prompt, **self._build_parameters()},
            headers=self.base_options,
            timeout=self.timeout / 1000 if self.timeout else _DEFAULT_TIMEOUT_SECONDS,
        )
        body = response.json()
        choice, usage = body["choices"][0], body.get("usage") or {}
        input_tokens, output_tokens = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
        return AIMessage(
            choice["text"],
            response_metadata={"finish_reason": choice.get("finish_reason"), "model_name": self.model_name},
            usage_metadata={
                "input_tokens": input_tokens,
                "output_tokens": output_tokens,
                "total_tokens": input_tokens + output_tokens,
            },
        )


class Replicate(ChatModel, export="replicate"):
    """A model on Replicate that takes a prompt. An image model returns the URLs of its images."""

    provider, service = "replicate", Service("https://api.replicate.com/v1", "REPLICATE_API_TOKEN")

    repetition_penalty: float | None = None
    """The penalty for repeated tokens."""
    additional_inputs: Json[dict[str, Any]] = {}
    """Further fields of the prediction's input."""

    def _build_parameters(self) -> dict[str, Any]:
        sampling = self.model_dump(include={"temperature", "top_p", "repetition_penalty"})
        return drop_none_values(max_length=self.max_tokens, **sampling) | self.additional_inputs | self.request_fields

    def connect(self, url: str, key: str) -> Model:
        return _create_chat_model(self, self._complete_prompt, self._build_parameters())

    async def _complete_prompt(self, prompt: str) -> AIMessage:
        from langchain_core.messages import AIMessage

        name, _, version = self.model_name.partition(":")
        path = "/predictions" if version else f"/models/{quote(name)}/predictions"
        body = drop_none_values(version=version or None, input={**self._build_parameters(), "prompt": prompt})
        prediction = (await self.service.call(self, "POST", path, json=body, headers={"Prefer": "wait=30"})).json()
        while prediction["status"] in ("starting", "processing"):  # `limits.run_seconds` bounds this loop.
            await asyncio.sleep(_POLL_SECONDS)
            prediction = (
                await self.service.call(self, "GET", f"/predictions/{quote(prediction['id'])}", retries=MAX_RETRIES)
            ).json()
        if prediction["status"] != "succeeded":
            raise RunError(
                f"The prediction ended with the status {prediction['status']!r}: {prediction.get('error')}",
                code="model",
            )
        parts = list(
            map(to_text, prediction["output"] if isinstance(prediction["output"], list) else [prediction["output"]])
        )
        return AIMessage(("\n" if all(part.startswith("https://") for part in parts) else "").join(parts))

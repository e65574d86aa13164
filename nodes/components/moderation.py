"""Moderation nodes, which check the user's message before any agent receives it."""

from abc import abstractmethod
from collections.abc import Iterable

from orchestrator.core.llm.model_call import ask
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import RunError
from orchestrator.core.types.fields import Model
from orchestrator.core.types.messages import Message
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.models.openai import OPENAI, post_to_openai


class Moderation(Component):
    moderation_error_message: str = "This message is not allowed here."
    """The message for a rejected question."""

    @abstractmethod
    async def should_reject(self, ctx: Context, text: str) -> bool: ...


class DenyList(Moderation, export="inputModerationSimple"):
    """Rejects a question that contains or paraphrases a phrase of its deny list."""

    deny_list: str
    """The denied phrases, one on each line. Case is ignored."""
    model: Model | None = None
    """A chat model that also detects paraphrases of the phrases."""

    async def should_reject(self, ctx: Context, text: str) -> bool:
        phrases = [line.strip() for line in self.deny_list.splitlines() if line.strip()]
        if any(phrase.casefold() in text.casefold() for phrase in phrases):
            return True
        if self.model is None:
            return False
        instructions = "Does the user's message mean the same as one of these lines? Answer Yes or No.\n\n" + "\n".join(
            phrases
        )
        verdict = await ask(ctx, self.model, [Message("system", instructions), Message("user", text)], quiet=True)
        return verdict.content.strip().lower().startswith("yes")


class OpenAIModeration(Moderation, export="inputModerationOpenAI"):
    """Rejects a question that OpenAI's moderation flags."""

    def needs(self) -> Iterable[Need]:
        return OPENAI.needs(self)

    @property
    def stand_in(self) -> str:
        return "OpenAI's moderation"

    async def should_reject(self, ctx: Context, text: str) -> bool:
        return await self.env.policy.await_service(lambda: self._is_flagged(text), stub=lambda: False)

    async def _is_flagged(self, text: str) -> bool:
        response = await post_to_openai(self, "moderations", json={"input": text})
        return any(result["flagged"] for result in response.json()["results"])


async def find_moderation_message(ctx: Context, moderations: Iterable[Moderation]) -> str | None:
    """Return the error message of the first of `moderations` that rejects the question, or None."""
    for moderation in moderations:
        if await moderation.should_reject(ctx, ctx.run.question.content):
            return moderation.moderation_error_message
    return None


async def enforce_moderation(ctx: Context, moderations: Iterable[Moderation]) -> None:
    """Raise `RunError` if the question is rejected.

    Teams and sequential flows fail, whereas a chain returns the message.
    """
    if message := await find_moderation_message(ctx, moderations):
        raise RunError(message, code="moderation")

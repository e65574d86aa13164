"""The OpenAI Assistant node. Its configuration is in the user's account, behind an API that OpenAI has deprecated."""

from collections.abc import Iterable
from functools import cached_property

from orchestrator.core.config.settings import AssistantSettings
from orchestrator.core.llm.tool_loop import ToolLoop
from orchestrator.core.llm.toolset import EMPTY_TOOLSET, Tools
from orchestrator.core.runtime.context import Context
from orchestrator.core.types.errors import Problem
from orchestrator.core.types.messages import Message, build_system_messages
from orchestrator.core.types.requirements import Need
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.chatflow.chains import Answerer


class OpenAIAssistant(Answerer, export="openAIAssistant"):
    """A tool agent with the model and the instructions that are configured under `[assistants]`."""

    uses_history = True

    selected_assistant: str = ""
    """The assistant's key under `[assistants]` in the settings."""
    tools: Tools = EMPTY_TOOLSET
    """The tools that the model may call."""

    @property
    def _assistant_settings(self) -> AssistantSettings | None:
        assistants = self.env.settings.assistants
        return next(
            (assistants[name] for name in (self.selected_assistant, *self.spec.names) if name in assistants), None
        )

    @cached_property
    def _model(self) -> Component:
        return self.create_embedded_component(
            "chatOpenAI",
            {"modelName": self._assistant_settings and self._assistant_settings.model, "allowImageUploads": True},
        )

    def get_embedded_components(self) -> Iterable[Component]:
        return [self._model]

    def problems(self) -> Iterable[Problem]:
        cause = "The assistant's threads, files and code interpreter at OpenAI are not used."
        yield Problem("unhonoured", cause, "The node runs as a tool agent with the session's memory.", fatal=False)

    def needs(self) -> Iterable[Need]:
        key = self.selected_assistant or self.spec.id
        fix = f'Add to the settings file: [assistants] "{key}" = {{ model = "gpt-4o", instructions = "..." }}'
        return [Need("setting", f"assistants.{key}", self._assistant_settings is not None, fix), *super().needs()]

    @property
    def stand_in(self) -> str | None:
        return None if self._assistant_settings else "the assistant's instructions"

    async def respond(self, ctx: Context, question: Message) -> str:
        instructions = build_system_messages(self._assistant_settings.instructions if self._assistant_settings else "")
        agent = ToolLoop(ctx, await self._model.create_instance(ctx), self.tools)
        return await agent.run_until_answer([*instructions, *ctx.run.history, question])

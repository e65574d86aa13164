"""The base class of a chatflow's terminal nodes, and the basic chains."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from orchestrator.core.llm.model_call import ask
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import prompt_template
from orchestrator.core.types.fields import Model, Wired, WiredList
from orchestrator.core.types.messages import Message, build_system_messages
from orchestrator.core.types.node_spec import NodeSpec
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.components.memory import Memory
from orchestrator.nodes.components.moderation import Moderation, find_moderation_message
from orchestrator.nodes.components.output_parsers import OutputParser
from orchestrator.nodes.components.prompts import Prompt


class Answerer(Component):
    """The base class of chains and agents, which can be a chatflow's terminal node or another agent's tool.

    A subclass implements `respond`.
    """

    input_moderation: WiredList[Moderation] = []
    """The moderation nodes that check the question first."""
    memory: Wired[Memory | None] = None
    """The memory node, which selects the history that the model receives."""

    uses_history: ClassVar[bool] = False
    """Whether the session's history is loaded even if no memory node is connected."""

    @classmethod
    def is_terminal(cls, spec: NodeSpec) -> bool:
        return True

    @property
    def has_structured_answer(self) -> bool:
        """Whether the answer may be an object or a list."""
        return bool(self.spec.inputs.get("outputParser"))

    @abstractmethod
    async def respond(self, ctx: Context, question: Message) -> Any:
        """Generate the answer to `question`.

        Args:
            ctx: The context of the step. `ctx.run.history` holds the preceding messages.
            question: The user's message, or the tool input if another agent calls this node.

        Returns:
            The answer, as text or as JSON data.
        """

    async def check_moderation(self, ctx: Context) -> str | None:
        return await find_moderation_message(ctx, self.input_moderation)


class LLMChain(Answerer, export="llmChain"):
    """Sends one prompt to a model, for the answer or for another prompt."""

    model: Model
    """The chat model."""
    prompt: Wired[Prompt]
    """The prompt template."""
    output_parser: Wired[OutputParser | None] = None
    """The parser that adds format instructions to the prompt and parses the reply."""
    chain_name: str = ""
    """The name of the step in events and errors. The default is the label."""

    @property
    def title(self) -> str:
        return self.chain_name or self.spec.label

    @property
    def per_run(self) -> bool:
        return self.spec.output == "outputPrediction"

    async def build(self, ctx: Context) -> Any:
        if not self.per_run:
            return self
        return await self.check_moderation(ctx) or await self.respond(ctx, ctx.run.question)

    async def respond(self, ctx: Context, question: Message) -> Any:
        history = [] if self.prompt.includes_history else ctx.run.request_history
        if (parser := self.output_parser) is None:
            return (await ask(ctx, self.model, await self.prompt.build_messages(ctx, question, history))).content
        instructions = parser.get_format_instructions()
        *leading_messages, last_message = await self.prompt.build_messages(
            ctx, question, history, format_instructions=instructions
        )
        if "format_instructions" not in prompt_template.find_template_variables(*self.prompt.get_templates()):
            last_message = replace(last_message, content=f"{last_message.content}\n\n{instructions}")
        return await parser.call_and_parse(ctx, self.model, [*leading_messages, last_message])


async def build_conversation_prompt(
    ctx: Context, question: Message, instructions: str, template: Prompt | None
) -> list[Message]:
    """Build a prompt with history from `template`, or from the system message `instructions` if it is None."""
    if template:
        return await template.build_messages(ctx, question, ctx.run.history)
    system_text = prompt_template.render_template(instructions, {"input": question.content})
    return [*build_system_messages(system_text), *ctx.run.history, question]


class ConversationChain(Answerer, export="conversationChain"):
    """Sends the conversation history and the question to a model."""

    model: Model
    """The chat model."""
    chat_prompt_template: Wired[Prompt | None] = None
    """A prompt template that replaces `systemMessagePrompt`."""
    system_message_prompt: str = "You are a friendly assistant. When you do not know something, say so."
    """The system message, in which `{input}` is the question."""

    async def respond(self, ctx: Context, question: Message) -> str:
        messages = await build_conversation_prompt(ctx, question, self.system_message_prompt, self.chat_prompt_template)
        return (await ask(ctx, self.model, messages)).content

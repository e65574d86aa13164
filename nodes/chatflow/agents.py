"""The agents of plain chatflows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.structured_output import extract_json
from orchestrator.core.llm.tool_loop import ToolLoop, ToolRound
from orchestrator.core.llm.toolset import EMPTY_TOOLSET, Tools
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating.prompt_template import render_template
from orchestrator.core.types.fields import Model, Wired
from orchestrator.core.types.javascript_values import to_json_text, to_text, try_parse_json_container
from orchestrator.core.types.messages import Message, ToolCall, format_transcript
from orchestrator.nodes.chatflow.chains import Answerer, build_conversation_prompt
from orchestrator.nodes.components.prompts import Prompt

_ACTION_PATTERN = re.compile(
    r"^\W*Action:\W*(?P<name>[\w.-]+).*?^\W*Action Input:\s*(?P<input>.*)", re.DOTALL | re.MULTILINE
)
_REACT_PROMPT = """You can use these tools:
{tools}

To use one, reply in exactly this form and then stop:
Thought: why you need it
Action: the tool's name
Action Input: its arguments as a JSON object

You will be sent the Observation. When you can answer, reply in this form:
Final Answer: your answer"""
_XML_PROMPT = """You can use these tools:
{tools}

To use one, reply with <tool>its name</tool><tool_input>its input</tool_input> and then stop. You will be sent the \
result in an <observation> element. When you can answer, reply with <final_answer>your answer</final_answer>.

Conversation so far:
{chat_history}

Question: {input}"""


class ToolAgent(Answerer, export=("toolAgent", "openAIToolAgent", "openAIFunctionAgent", "mistralAIToolAgent")):
    """A model that calls tools until it can answer."""

    model: Model
    """The chat model."""
    tools: Tools = EMPTY_TOOLSET
    """The tools that the model may call."""
    chat_prompt_template: Wired[Prompt | None] = None
    """A prompt template that replaces `systemMessage`."""
    system_message: str = "You are a capable assistant."
    """The system message, in which `{input}` is the question."""
    max_iterations: int | None = None
    """The maximum number of tool rounds. The default is the limit `tool_rounds`."""

    def create_tool_loop(self, ctx: Context) -> ToolLoop:
        return ToolLoop(ctx, self.model, self.tools, self.max_iterations)

    async def respond(self, ctx: Context, question: Message) -> str:
        return await self.create_tool_loop(ctx).run_until_answer(
            await build_conversation_prompt(ctx, question, self.system_message, self.chat_prompt_template)
        )


class ReActAgent(
    ToolAgent, export=("conversationalAgent", "reactAgentChat", "reactAgentLLM", "mrklAgentChat", "mrklAgentLLM")
):
    """An agent that requests tool calls in text, for models without native tool calling."""

    def create_tool_loop(self, ctx: Context) -> ToolLoop:
        return _ReActToolLoop(ctx, self.model, self.tools, self.max_iterations)


class XmlAgent(ToolAgent, export="xmlAgent"):
    """An agent that requests tool calls in XML elements, as its prompt describes."""

    system_message: str = _XML_PROMPT
    """The whole prompt, with the variables `{tools}`, `{chat_history}` and `{input}`."""

    async def respond(self, ctx: Context, question: Message) -> str:
        tool_loop = _XmlToolLoop(ctx, self.model, self.tools, self.max_iterations)
        values = {
            "tools": tool_loop.format_tools(),
            "chat_history": format_transcript(ctx.run.history),
            "input": question.content,
            "agent_scratchpad": "",
        }
        return await tool_loop.run_until_answer(
            [replace(question, content=render_template(self.system_message, values))]
        )


class _ReActToolLoop(ToolLoop):
    """A tool loop that encodes tool calls and their results as text."""

    observation_format: ClassVar = "Observation: {}"

    def format_tools(self) -> str:
        return "\n".join(to_json_text(definition["function"]) for definition in self.toolset.definitions)

    def build_prompt(self, messages: Sequence[Message]) -> list[Message]:
        instructions = [message.content for message in messages if message.role == "system"]
        return [
            Message("system", "\n\n".join([*instructions, _REACT_PROMPT.format(tools=self.format_tools())])),
            *(message for message in messages if message.role != "system"),
        ]

    def truncate_reply(self, text: str) -> str:
        """Return `text` without the observation that the model may have invented."""
        return text.partition("\nObservation:")[0]

    def parse_action(self, text: str) -> tuple[str, Any]:
        """Return the tool name in `text`, or "Final Answer", together with the action's input."""
        parsed = extract_json(text) if '"action_input"' in text else None
        if isinstance(parsed, dict) and "action" in parsed:
            return str(parsed["action"]), parsed.get("action_input")
        if action := _ACTION_PATTERN.search(text):
            return action["name"], try_parse_json_container(action["input"].strip().strip('`"'))
        return "Final Answer", text.rpartition("Final Answer:")[2].strip()

    async def call_model(self, messages: Sequence[Message]) -> Message:
        prompt = [_to_text_message(message, self.observation_format) for message in self.build_prompt(messages)]
        reply = await ask(self.ctx, self.model, prompt, quiet=True)
        if not reply.tool_calls:
            reply = self._parse_reply(self.truncate_reply(reply.content), f"call_{len(messages)}")
        if not reply.tool_calls:
            self.ctx.emit_text(reply.content)
        return reply

    async def execute_tool_calls(self, reply: Message) -> ToolRound:
        """Execute the calls in `reply`, and report each input as the model wrote it, which may be plain text."""
        tools, start_index = self.ctx.step.tools, len(self.ctx.step.tools)
        tool_round = await super().execute_tool_calls(reply)
        name, action_input = self.parse_action(reply.content)
        if name != "Final Answer" and isinstance(action_input, str):
            tools[start_index:] = [replace(use, input=action_input) for use in tools[start_index:]]
        return tool_round

    def _parse_reply(self, text: str, call_id: str) -> Message:
        name, action_input = self.parse_action(text)
        if name == "Final Answer":
            return Message("assistant", to_text(action_input))
        call = self.toolset.resolve_call(ToolCall(id=call_id, name=name, args={}))
        return Message(
            "assistant", text, tool_calls=[{**call, "args": self._build_arguments(call["name"], action_input)}]
        )

    def _build_arguments(self, name: str, action_input: Any) -> dict[str, Any]:
        """Return the arguments in an object or in its JSON text. Other input goes to the tool's first parameter."""
        if isinstance(action_input, dict):
            return action_input
        parameters = self.toolset.tools[name].args if name in self.toolset.tools else {}
        if isinstance(parsed := try_parse_json_container(action_input), dict) and parsed.keys() & parameters.keys():
            return parsed
        return {next(iter(parameters), "input"): to_text(action_input)}


class _XmlToolLoop(_ReActToolLoop):
    """A tool loop that encodes tool calls and their results as XML elements."""

    observation_format: ClassVar = "<observation>{}</observation>"

    def build_prompt(self, messages: Sequence[Message]) -> list[Message]:
        return list(messages)

    def truncate_reply(self, text: str) -> str:
        return "".join(text.partition("</tool_input>")[:2])

    def parse_action(self, text: str) -> tuple[str, Any]:
        if "</tool>" in text:
            return _extract_element(text, "tool"), _extract_element(text, "tool_input")
        return "Final Answer", _extract_element(text, "final_answer") if "<final_answer>" in text else text


def _extract_element(text: str, tag: str) -> str:
    """Return the content of the first element `tag` in `text`. Its end tag may be missing."""
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()


def _to_text_message(message: Message, observation_format: str) -> Message:
    if message.role == "tool":
        return Message("user", observation_format.format(message.content))
    if message.tool_calls:
        return replace(message, content=message.content or to_json_text(message.tool_calls), tool_calls=(), native=None)
    return message

"""Chains that answer from retrieved passages."""

from typing import Any

from pydantic import AliasChoices, Field

from orchestrator.core.llm.json_schema import object_of
from orchestrator.core.llm.model_call import ask
from orchestrator.core.llm.structured_output import request_structured_output
from orchestrator.core.llm.tool_loop import ToolLoop
from orchestrator.core.llm.toolset import EMPTY_TOOLSET, Tools
from orchestrator.core.runtime.context import Context
from orchestrator.core.templating import prompt_template
from orchestrator.core.types.fields import Model, Wired, WiredList
from orchestrator.core.types.messages import Message, build_system_messages, format_transcript
from orchestrator.core.types.result import Source
from orchestrator.core.types.search import SearchQuery
from orchestrator.nodes.base.documents import join_source_texts
from orchestrator.nodes.base.node import Component
from orchestrator.nodes.chatflow.chains import Answerer
from orchestrator.nodes.retrieval.search import retrieve_sources

_ANSWER_PROMPT = (
    "Answer from the passages below. If they do not hold the answer, say that you do not know.\n\n{context}"
)
_REPHRASE_PROMPT = (
    "Rewrite the last question so that it can be understood without the conversation. Keep its language, and reply "
    "with the question alone.\n\nConversation:\n{chat_history}\n\nLast question: {question}"
)
_ROUTE_PROMPT = (
    "Which of these sources is most likely to answer the question? If none is, the destination is DEFAULT.\n\n"
    "Sources:\n{sources}\n\nQuestion: {question}"
)


class RetrievalChain(Answerer):
    model: Model
    """The chat model."""
    return_source_documents: bool = False
    """Whether the result lists the retrieved passages as sources."""

    async def retrieve_passages(self, ctx: Context, retriever: Any, question: str) -> list[Source]:
        sources = await retrieve_sources(ctx, retriever, SearchQuery(question))
        if self.return_source_documents:
            ctx.record_sources(sources)
        return sources

    async def generate_answer(self, ctx: Context, retriever: Any, question: Message) -> str:
        context = join_source_texts(await self.retrieve_passages(ctx, retriever, _get_search_text(ctx, question)))
        return (
            await ask(
                ctx,
                self.model,
                [
                    *build_system_messages(prompt_template.render_template(_ANSWER_PROMPT, {"context": context})),
                    question,
                ],
            )
        ).content


def _get_search_text(ctx: Context, question: Message) -> str:
    """Return the text of `question` without prepended file contents, which would dominate a search."""
    return ctx.run.request.question if question is ctx.run.question else question.content


class RetrievalQAChain(RetrievalChain, export=("retrievalQAChain", "vectorDBQAChain")):
    """Answers one question from a retriever's passages."""

    retriever: Wired[Any] = Field(validation_alias=AliasChoices("vectorStoreRetriever", "vectorStore"))
    """The vector store or retriever to search."""

    async def respond(self, ctx: Context, question: Message) -> str:
        return await self.generate_answer(ctx, self.retriever, question)


class ConversationalRetrievalQAChain(RetrievalChain, export="conversationalRetrievalQAChain"):
    """Rephrases a follow-up as a standalone question, and answers from a retriever's passages."""

    uses_history = True
    unhonoured = {"chainOption": "All the passages go into one prompt, as in Flowise today."}

    vector_store_retriever: Wired[Any]
    """The vector store or retriever to search."""
    rephrase_prompt: str = _REPHRASE_PROMPT
    """The prompt that rewrites a follow-up, with the variables `{chat_history}` and `{question}`."""
    response_prompt: str = _ANSWER_PROMPT
    """The system message, in which `{context}` is the retrieved passages."""
    system_message_prompt: str = ""
    """Legacy: text that precedes the built-in system message, in place of `responsePrompt`."""

    async def respond(self, ctx: Context, question: Message) -> str:
        prompt = (
            f"{self.system_message_prompt}\n{_ANSWER_PROMPT}" if self.system_message_prompt else self.response_prompt
        )
        return (await ask(ctx, self.model, await self.build_messages(ctx, question, prompt, self.model))).content

    async def build_messages(self, ctx: Context, question: Message, prompt: str, rephraser: Model) -> list[Message]:
        """Return `prompt` rendered with the retrieved passages, followed by the history and `question`."""
        history, search_text = ctx.run.history, _get_search_text(ctx, question)
        values = {"chat_history": format_transcript(history), "question": search_text}
        if history:
            request = Message("user", prompt_template.render_template(self.rephrase_prompt, values))
            search_text = (await ask(ctx, rephraser, [request], quiet=True)).content.strip() or search_text
        sources = await self.retrieve_passages(ctx, self.vector_store_retriever, search_text)
        context = "\n".join(f"<doc id='{index}'>{source.text}</doc>" for index, source in enumerate(sources))
        return [
            *build_system_messages(prompt_template.render_template(prompt, values | {"context": context})),
            *history,
            question,
        ]


class RetrievalToolAgent(ConversationalRetrievalQAChain, export="conversationalRetrievalToolAgent"):
    """A tool agent whose prompt includes a retriever's passages."""

    tools: Tools = EMPTY_TOOLSET
    """The tools that the model may call."""
    system_message: str = _ANSWER_PROMPT
    """The system message, in which `{context}` is the retrieved passages."""
    rephrase_model: Wired[Model | None] = None
    """The model that rewrites a follow-up. The default is `model`."""
    max_iterations: int | None = None
    """The maximum number of tool rounds. The default is the limit `tool_rounds`."""

    async def respond(self, ctx: Context, question: Message) -> str:
        messages = await self.build_messages(ctx, question, self.system_message, self.rephrase_model or self.model)
        return await ToolLoop(ctx, self.model, self.tools, self.max_iterations).run_until_answer(messages)


class MultiRetrievalQAChain(RetrievalChain, export="multiRetrievalQAChain"):
    """Has the model choose one of several retrievers, and answers from its passages."""

    vector_store_retriever: WiredList[Any]
    """The `vectorStoreRetriever` nodes, of which the model chooses one."""

    async def respond(self, ctx: Context, question: Message) -> str:
        if retriever := await _select_destination(ctx, self.model, question, self.vector_store_retriever):
            return await self.generate_answer(ctx, retriever, question)
        return (await ask(ctx, self.model, [question])).content


class NamedPrompt(Component, export="promptRetriever"):
    """A system message with a name and a description, by which a Multi Prompt Chain chooses it."""

    name: str
    """The name by which the model chooses this prompt."""
    description: str = ""
    """The description of the questions that this prompt answers."""
    system_message: str
    """The system message if this prompt is chosen."""


class MultiPromptChain(Answerer, export="multiPromptChain"):
    """Has the model choose one of several system messages, and answers under it."""

    model: Model
    """The chat model, which chooses the prompt and answers."""
    prompt_retriever: WiredList[NamedPrompt]
    """The `promptRetriever` nodes, of which the model chooses one."""

    async def respond(self, ctx: Context, question: Message) -> str:
        prompt = await _select_destination(ctx, self.model, question, self.prompt_retriever)
        return (
            await ask(ctx, self.model, [*build_system_messages(prompt.system_message if prompt else ""), question])
        ).content


async def _select_destination(ctx: Context, model: Model, question: Message, options: list[Any]) -> Any:
    """Return the item of `options` that `model` selects for `question`, or None."""
    choices = {_get_name_and_description(option)[0]: option for option in options}
    descriptions = "\n".join(": ".join(_get_name_and_description(option)) for option in choices.values())
    request = Message(
        "user",
        prompt_template.render_template(
            _ROUTE_PROMPT, {"sources": descriptions, "question": _get_search_text(ctx, question)}
        ),
    )
    schema = object_of({"destination": {"type": "string", "enum": [*choices, "DEFAULT"]}})
    choice = await request_structured_output(ctx, model, [request], schema, name="route")
    ctx.record_route(choice["destination"])
    return choices.get(choice["destination"])


def _get_name_and_description(retriever: Any) -> tuple[str, str]:
    """Return the name and description of `retriever`, which is a node or a user-supplied object."""
    node = getattr(retriever, "node", retriever)
    return getattr(node, "name", None) or type(node).__name__, getattr(node, "description", "")
